"""The arrays, tables and scalars of numpy and pandas, in Python's own types."""

from typing import Any


def is_theirs(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in ("numpy", "pandas")


def plain(value: Any) -> Any:
    """The value itself if it has no such form."""
    match kind := type(value).__name__:
        case "Series" if value.index.is_unique and value.index.nlevels == 1:
            return _with_none(value).to_dict()
        case "Series":
            return _rows(value.to_frame("value" if value.name is None else value.name))
        case "DataFrame":
            return _rows(value)
        case "NAType" | "NaTType":
            return None
    if kind in ("Period", "Interval") or kind.lower().endswith("dtype"):
        return str(value)
    if hasattr(value, "tolist"):
        if getattr(value.dtype, "name", "").endswith("64[ns]"):  # these would become integers
            value = value.astype(value.dtype.name.replace("ns", "us"))
        return value.tolist()
    return value


def _rows(table: Any) -> Any:
    """With the index, unless that only numbers the rows."""
    if table.columns.nlevels > 1:
        names = [" ".join(map(str, name)).strip() for name in table.columns]
        table = table.set_axis(names, axis="columns")
    index = table.index
    is_count = index.names == [None] and index.dtype.kind in "iu"
    is_copy = index.name in table.columns and index.tolist() == table[index.name].tolist()
    if not (is_count or is_copy):
        table = table.reset_index(allow_duplicates=True)
    return _with_none(table).to_dict("records") if table.columns.is_unique else table


def _with_none(values: Any) -> Any:
    return values.astype(object).where(values.notna(), None)
