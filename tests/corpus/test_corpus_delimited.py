"""CSV and TSV files: their headers, delimiters, quotes and encodings."""

import csv

import pytest

from causal_ate.errors import UsageError
from corpus_samples import outline, read_items, read_pairs, write

CLEAN = 'text,label\n"well, ""no""",1\n"two\nlines",0\ncafé,1\n'
ROWS = [('well, "no"', "1"), ("two\nlines", "0"), ("café", "1")]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("text,label", " Text ,LABEL"),
        "Comments, with their label\n\n" + CLEAN,
        "text\n" + CLEAN,
        "Exported by,someone\nOn,Monday\n" + CLEAN,
        "\n,\n" + CLEAN.replace("café", "\n , \n,,,\ncafé") + "\n\n",
        'sep=;\ntext;label\n"well, ""no""";1\n"two\nlines";0\ncafé;1\n',
        'text\tlabel\n"well, ""no"""\t1\n"two\nlines"\t0\ncafé\t1\n',
        'text, label\n"well, ""no""", 1\n"two\nlines", 0\ncafé, 1\n',
        '"label"|"text"\n"1"|"well, ""no"""\n"0"|"two\nlines"\n"1"|"café"\n',
        'text,label\n"well, ""no""",1,\n"two\nlines",0,\ncafé,1,\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_rows(tmp_path, content):
    assert read_pairs(write(tmp_path, "a.csv", content)) == ROWS


def test_texts_that_look_like_values_stay_texts(tmp_path):
    file = write(tmp_path, "a.csv", "text,label\nnull,1\nNA,0\nNone,1\n007,0\n a\0b\rc\u2028d ,1\n")
    assert [text for text, _ in read_pairs(file)] == ["null", "NA", "None", "007", " a\0b\rc\u2028d "]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_read_only_when_named(tmp_path, encoding):
    content = ("\ufeff" if encoding == "utf-16-le" else "") + CLEAN.replace("\n", "\r\n")
    file = write(tmp_path, "a.csv", content.encode(encoding))
    assert read_pairs(file, encoding=encoding) == ROWS
    with pytest.raises(UsageError, match=r"a\.csv, line \d: .*`encoding`"):
        read_pairs(file)


def test_a_bad_byte_far_down_is_reported_with_its_line(tmp_path):
    file = write(tmp_path, "a.csv", b"text,label\n" + b"fine,0\n" * 30_000 + b"caf\xe9,1\n")
    with pytest.raises(UsageError, match=r"line 30002: .*0xe9"):
        read_pairs(file)


@pytest.mark.parametrize(
    "texts",
    [
        ['"unclosed', "second", 'he said "no"'],
        ['"unclosed', "second", '"no"'],
        ['"opens', "second", 'closes"'],
        ['"Quoted" - and more', '"wholly quoted"', "plain"],
        ['"wholly quoted"', 'a 5" nail'],
        ["plain"] * 5_000 + ['"late'],
    ],
)
def test_an_unquoted_tsv_keeps_every_row_and_every_quote(tmp_path, texts):
    rows = [(text, str(index % 2)) for index, text in enumerate(texts)]
    body = "".join(f"{text}\t{label}\n" for text, label in rows)
    assert read_pairs(write(tmp_path, "a.tsv", "text\tlabel\n" + body)) == rows
    assert read_pairs(write(tmp_path, "a.txt", body), columns=("text", "label")) == rows


def test_a_tsv_that_is_both_quoted_and_not_asks_for_the_keyword(tmp_path):
    file = write(tmp_path, "a.tsv", 'text\tlabel\n"say ""hi"""\t1\n"Hi" he said\t0\n')
    with pytest.raises(UsageError, match=r"Line 2 .* line 3 .*`quoting="):
        read_pairs(file)
    assert read_pairs(file, quoting="none") == [('"say ""hi"""', "1"), ('"Hi" he said', "0")]
    items = read_items(file, quoting="quoted")
    assert outline(items) == [
        ("line 2", 'say "hi"'),
        ("line 3", "broken record"),
    ]


@pytest.mark.parametrize("rest", ["", "b c\n", 'b c\nsay "no" now,1\n'])
def test_an_unclosed_quote_in_a_csv_is_refused(tmp_path, rest):
    with pytest.raises(UsageError, match=r"a\.csv, line 3: a quote opens .*`quoting='none'`"):
        read_pairs(write(tmp_path, "a.csv", 'text,label\nok,0\n"a,1\n' + rest))


def test_stray_quotes_that_pair_up_in_a_csv_do_not_merge_rows(tmp_path):
    file = write(tmp_path, "a.csv", 'text,label\n"a,1\nb,0\nc",1\n')
    with pytest.raises(UsageError, match=r"lines 2 to 4 .*`quoting="):
        read_pairs(file)
    assert read_pairs(file, quoting="none") == [('"a', "1"), ("b", "0"), ('c"', "1")]
    assert read_pairs(file, quoting="quoted") == [("a,1\nb,0\nc", "1")]


def test_prose_with_a_comma_and_a_line_break_is_one_text(tmp_path):
    file = write(tmp_path, "a.csv", 'text,label\n"Hi, all\nthanks",clean\n')
    assert read_pairs(file) == [("Hi, all\nthanks", "clean")]


def test_faulty_rows_are_rejected_with_their_lines(tmp_path):
    content = 'text,label\n"a\nb",1\n ,1\nx,y,1\nalone\n"q" r,0\n\ufefftext,label\nlast,0\n'
    assert outline(read_items(write(tmp_path, "a.csv", content))) == [
        ("line 2", "a\nb"),
        ("line 4", "no text"),
        ("line 5", "wrong number of fields"),
        ("line 6", "wrong number of fields"),
        ("line 7", "broken record"),
        ("line 8", "repeated header"),
        ("line 9", "last"),
    ]


def test_in_a_file_of_one_column_commas_are_text(tmp_path):
    file = write(tmp_path, "a.csv", 'text\nwell, no\n"a ""b"""\ntext\n')
    assert read_pairs(file, label_column=None) == [("well, no", None), ('a "b"', None), ("text", None)]


def test_a_text_that_spells_the_column_name_is_not_a_header(tmp_path):
    with pytest.raises(UsageError, match="Its columns are: 'id', 'comment'"):
        read_pairs(write(tmp_path, "a.csv", "id,comment\n1,hello\n2,text\n3,more\n"), label_column=None)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            "id;tweet;label\n1;a;0\n",
            {},
            r"a\.txt has no column.*'id', 'tweet', 'label'.*`text_column`",
        ),
        ("text,class\na,0\n", {}, r"no column 'label'.*'text', 'class'.*`label_column`"),
        ("hello\t1\n", {}, "`columns`"),
        ("text,text,label\na,b,0\n", {}, "2 columns"),
        ("a\tb\tc\n", {"columns": ("text", "label")}, "`columns` names 2 columns"),
        ("a,b\t1\n", {"columns": ("text", "label")}, "`delimiter`"),
    ],
)
def test_a_layout_that_does_not_fit_names_the_keyword(tmp_path, content, options, message):
    with pytest.raises(UsageError, match=message):
        read_pairs(write(tmp_path, "a.txt", content), **options)


@pytest.mark.parametrize(("delimiter", "row"), [("tab", "a,b\t1\n"), ("~", "a,b~1\n")])
def test_the_delimiter_keyword_settles_the_layout(tmp_path, delimiter, row):
    file = write(tmp_path, "a.txt", row)
    assert read_pairs(file, columns=("text", "label"), delimiter=delimiter) == [("a,b", "1")]


def test_a_long_quoted_text_leaves_the_csv_module_alone(tmp_path):
    text = "some words\n" * 50_000
    assert read_pairs(write(tmp_path, "a.csv", f'text,label\n"{text}",1\n')) == [(text, "1")]
    assert csv.field_size_limit() == 131_072


def test_the_callers_csv_field_limit_neither_applies_nor_changes(tmp_path):
    good = write(tmp_path, "a.csv", 'text,label\n"one\ntwo\nthree",1\n"next",0\n')
    unclosed = write(tmp_path, "b.csv", 'text,label\n"one\ntwo\n')
    usual = csv.field_size_limit(3)
    try:
        assert read_pairs(good) == [("one\ntwo\nthree", "1"), ("next", "0")]
        with pytest.raises(UsageError, match="not closed properly by line 3"):
            read_pairs(unclosed)
        assert csv.field_size_limit() == 3
    finally:
        csv.field_size_limit(usual)
