document.querySelectorAll("#overview th").forEach((heading, column, headings) => {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  button.onclick = () => {
    const way = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const body = heading.closest("table").tBodies[0];
    const text = (row) => row.cells[column].textContent.trim();
    const value = (row) => Number(text(row).replaceAll(",", ""));
    const compare = (a, b) =>
      value(a) - value(b) || text(a).localeCompare(text(b), undefined, { numeric: true });
    body.append(...[...body.rows].sort((a, b) => !text(a) - !text(b) || way * compare(a, b)));
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", way > 0 ? "ascending" : "descending");
  };
});
