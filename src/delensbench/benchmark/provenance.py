"""What a predictions store records of the method that made it, and how two records differ."""

import hashlib

from delensbench.benchmark.digest import code_digest
from delensbench.benchmark.method import Method
from delensbench.benchmark.predictions import MethodRecord, RunRecord
from delensbench.benchmark.rescale import rescale
from delensbench.datasets.recipe import Recipe
from delensbench.redaction import public_value


def describe_run(method: Method, digests: tuple[str, str], recipe: Recipe) -> RunRecord:
    settings = public_value(method.settings)
    code, chosen = digests
    described = MethodRecord(
        name=public_value(method.name), role=method.role, settings=settings, code_digest=code, settings_digest=chosen
    )
    return RunRecord(identity=recipe.identity, recipe=recipe, method=described)


def with_rescaling(code: str | None) -> str:
    """The digest of some code followed by `rescale`."""
    return hashlib.sha256(f"{code} {code_digest(Method(rescale, 'rescale'))}".encode()).hexdigest()


def as_rescaled(record: RunRecord) -> RunRecord:
    method = record.method
    changes = {"settings": method.settings | {"rescale": True}, "code_digest": with_rescaling(method.code_digest)}
    return record.model_copy(update={"method": method.model_copy(update=changes)})


def difference(held: RunRecord, wanted: RunRecord) -> str | None:
    """Why the predictions held are not those wanted, as the end of a sentence about their store."""
    old, new = held.method, wanted.method
    if held.identity != wanted.identity:
        return "holds predictions for another dataset"
    if (old.name, old.role) != (new.name, new.role):
        return f"holds predictions of {old.name}, not of {new.name}"
    if old.code_digest is None:
        return f"holds predictions made by delensbench 0.1, which did not record the code of {old.name}"
    same_code, same_settings = old.code_digest == new.code_digest, old.settings_digest == new.settings_digest
    if same_code and same_settings:
        return None
    if old.settings != new.settings:
        return f"holds predictions of {old.name} with the settings {old.settings}, not {new.settings}"
    changed = "a file or value in its settings" if same_code else "its code or weights"
    return f"holds predictions of {old.name} from before a change to {changed}"
