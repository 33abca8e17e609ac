// A browser leaves a half-hidden control where it is. This brings it out from under a table's sticky column.
document.addEventListener("focusin", ({ target }) => {
  if (target.matches("table :focus-visible")) target.scrollIntoView({ block: "nearest", inline: "nearest" });
});
