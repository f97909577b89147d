// Choosing ops by search or by family.

const form = document.getElementById("campaign");
const search = document.getElementById("op-search");
const boxesIn = (element) => [...element.querySelectorAll("[name=ops]")];
const shown = (element) => boxesIn(element).filter((box) => !box.parentElement.hidden);
const families = [...form.querySelectorAll(".family")];

function update() {
  const words = search.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  for (const family of families) {
    const whole = family.querySelector("[data-family]");
    for (const box of boxesIn(family)) {
      const names = `${box.value} ${whole.dataset.family}`.toLowerCase();
      box.parentElement.hidden = words.length > 0 && !words.some((word) => names.includes(word));
    }
    const boxes = shown(family);
    const chosen = boxes.filter((box) => box.checked).length;
    family.hidden = !boxes.length;
    whole.checked = chosen === boxes.length;
    whole.indeterminate = chosen > 0 && !whole.checked;
  }
  const count = boxesIn(form).filter((box) => box.checked).length;
  document.getElementById("chosen").textContent = `${count} of ${boxesIn(form).length} chosen`;
  document.getElementById("no-ops").hidden = shown(form).length > 0;
}

function choose(boxes, checked) {
  for (const box of boxes) box.checked = checked;
  form.dispatchEvent(new Event("input"));
}

form.addEventListener("input", ({ target }) => {
  if (target.dataset.family) {
    for (const box of shown(target.closest(".family"))) box.checked = target.checked;
  }
  update();
});
document.getElementById("choose-all").onclick = () => choose(shown(form), true);
document.getElementById("choose-none").onclick = () => choose(shown(form), false);

// Enter takes the ops that were typed in full, or else all that the search shows.
search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  const words = search.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  const matches = words.length ? shown(form) : [];
  const exact = matches.filter((box) => words.includes(box.value.toLowerCase()));
  if (matches.length) search.value = "";
  choose(exact.length ? exact : matches, true);
});

addEventListener("pageshow", update);
update();
