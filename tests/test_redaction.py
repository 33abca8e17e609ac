import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import faulty_server
from support import TINY, variant, write_recipe

import delensbench
from delensbench.redaction import HIDDEN, public_value

PRIVATE = [
    ("https://me:hunter2@example.org/w?token=hunter2#hunter2", "https://example.org/w"),
    ("https://me:hun/ter#2@example.org/w", "https://example.org/w"),
    ("s3://id:hun@ter2@bucket/w", "s3://bucket/w"),
    ("/home/alice/runs/w.npz", "w.npz"),
    ("/home/alice", "~"),
    ("~alice/runs/", "runs"),
    ("../../alice/w.npz", "w.npz"),
    ("file:///home/alice/w.npz", "w.npz"),
    (r"C:\Users\Alice Smith\w.npz", "w.npz"),
    (Path("/home/alice/w.npz"), "w.npz"),
    ("/home/alice/a,/home/alice/b:/home/alice/c /home/alice/d", "a,b:c d"),
    ("['/home/alice/a', '/home/alice/b']", "['a', 'b']"),
    ("/home/alice/method.py:delens", "method.py:delens"),
    ("host=db password=hunter2", f"host=db password={HIDDEN}"),
    ("{'api_key': 'hunter 2'}", f"{{'api_key': {HIDDEN}}}"),
    ("env=PASSWORD=hun=ter2", f"env=PASSWORD={HIDDEN}"),
    ("--token hunter2 --fast", f"--token {HIDDEN} --fast"),
    (["--token", "hunter2"], ["--token", HIDDEN]),
    ("hf_" + "x" * 30, HIDDEN),
    ({"password": 1234}, {"password": HIDDEN}),
    ({"hfToken": "a", "API-KEY": "b", "db_pass": "hunter2"}, dict.fromkeys(["hfToken", "API-KEY", "db_pass"], HIDDEN)),
]


@pytest.mark.parametrize(("private", "public"), PRIVATE)
@given(nesting=st.lists(st.booleans(), max_size=4))
def test_what_is_private_is_hidden_at_any_depth(private, public, nesting):
    for as_list in nesting:
        private, public = ([1, private], [1, public]) if as_list else ({"a": private}, {"a": public})
    assert public_value(private) == public_value(public) == public


def test_plain_settings_stay_as_they_are():
    plain = {"weights": "runs/unetpp", "token_size": 16, "low_pass": 300, "key": "p_p", "author": "A. Tester"}
    plain |= {"loss": "l1 / l2", "ratio": "1/2", "code": "https://example.org:8080/a@v1", "use_token": True, "r": None}
    assert public_value(plain) == plain


def test_a_mirrors_secrets_reach_no_file_and_no_message(tiny, tmp_path, cli):
    with faulty_server(tiny) as server:
        mirror = server.url.replace("//", "//me:hunter2@") + "/?token=hunter2"
        recipe = write_recipe(variant(TINY, mirrors=["http://me:hunter2@[bad", mirror]), tmp_path / "r.toml")
        out = tmp_path / "out"
        for arguments in (
            ["download", recipe, out / "copy", "--skies", "test-000"],
            ["generate", recipe, out / "made", "--skies", "test-000", "--layers", "alm"],
            ["run", "identity", out / "made", out / "predictions"],
            ["verify", mirror],
        ):
            code, output = cli(*arguments)
            assert code == 0 and "hunter2" not in output
    assert not any(b"hunter2" in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_a_request_that_is_retried_logs_no_password(tiny, caplog):
    with faulty_server(tiny) as server:
        server.fault = lambda path: 503 if len(server.requests) == 1 else None
        delensbench.info(server.url.replace("//", "//me:hunter2@"))
    assert server.requests[0] == server.requests[1] and "hunter2" not in caplog.text


def test_an_entry_hides_the_private_settings_that_predictions_hold(tiny, wiener, tmp_path):
    predictions = shutil.copytree(wiener, tmp_path / "p")
    manifest = json.loads((predictions / "manifest.json").read_text())
    manifest["header"]["method"]["settings"] = {"token": "hunter2", "weights": ["/home/alice/w"], "steps": 3}
    (predictions / "manifest.json").write_text(json.dumps(manifest))
    card = delensbench.MethodCard(name="mine", description="A test.", training_data="none")
    entry = json.loads(delensbench.submit(tiny, predictions, card, tmp_path / "entries").read_text())
    assert entry["method"]["settings"] == {"token": HIDDEN, "weights": "['w']", "steps": 3}
