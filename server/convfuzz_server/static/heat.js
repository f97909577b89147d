// The heat map is one stop for Tab; arrow keys move within it.

const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

function offerEntry() {
  const cell = document.activeElement.closest(".heat a") ?? document.querySelector(".heat a");
  document.querySelector('.heat a[tabindex="0"]')?.setAttribute("tabindex", "-1");
  cell?.setAttribute("tabindex", "0");
}

document.addEventListener("keydown", (event) => {
  const from = event.target.closest(".heat td");
  if (!from || !(event.key in MOVES) || event.altKey || event.metaKey) return;
  event.preventDefault();
  const [down, across] = MOVES[event.key];
  const rows = from.closest("table").rows;
  let [row, column] = [from.parentElement.rowIndex + down, from.cellIndex + across];
  while (rows[row] && (down || rows[row].cells[column])) {
    const cell = rows[row].cells[column]?.querySelector("a");
    if (cell) {
      cell.focus();
      return offerEntry();
    }
    [row, column] = [row + down, column + across];
  }
});

offerEntry();
for (const name of ["refreshed", "htmx:afterSettle"]) document.addEventListener(name, offerEntry);
