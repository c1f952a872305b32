"""Markdown tables, printed a row at a time as the figures come."""


def show(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def header(*cells: str) -> None:
    show(*cells)
    show("---", *["---:"] * (len(cells) - 1))
