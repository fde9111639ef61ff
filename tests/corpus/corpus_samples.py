"""Writes small corpus files and reads them back."""

from causal_ate.corpus import ReadOptions, Rejected, Row, open_files


def write(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def read_items(location, part_bytes=1 << 20, **options):
    corpus = open_files([str(location)], ReadOptions(**options), part_bytes)
    return [item for part in corpus.parts for item in part.read()]


def read_pairs(location, **options):
    """Return each row's text and label, from a file that must have no rejections."""
    items = read_items(location, **options)
    assert not [item for item in items if isinstance(item, Rejected)]
    return [(row.text, row.label) for row in items]


def outline(items):
    return [(item.position, item.text if isinstance(item, Row) else item.reason) for item in items]
