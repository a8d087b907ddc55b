"""`read_edges` on tables from public collections, Windows programs and spreadsheets."""

import bz2
import gzip
import lzma
import shutil

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from edge_files import get_pairs, read_content
from hypothesis import given
from hypothesis import strategies as st

import jaxgraph as jg
from jaxgraph.io.edge_lists import files
from jaxgraph.io.edge_lists import rows as edge_rows

pytestmark = [pytest.mark.core, pytest.mark.filterwarnings("error")]

PLAIN = "1 2\n2 30\n30 1\n"
PAIRS = [["1", "2"], ["2", "30"], ["30", "1"]]
DATES = np.array(["2024-01-02T09:30", "2024-01-13", "2024-02-01"], "datetime64[s]")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "1\t2\n2 30\n30\t1\n",
        "  1   2\n\n2\t30 \n# a comment\n30 1",
        "# Directed graph\n# Nodes: 3 Edges: 3\n# FromNodeId\tToNodeId\n1\t2\n2\t30\n30\t1\n",
        "% sym unweighted\n% 3 3 3\n1 2 \n2 30 \n30 1 \n",
        "\ufeffu,v\n1,2\n2,30\n30,1\n",
        "Friends;;\n;;\nFROM;TO;\n1;2;\n;;\n2;30;\n30;1;\n;;\n",
        'sep=,\n"source","target"\n"1","2"\n"2", "30"\n30 ,1\n',
        "Source,Target,Type,Id,Label,timeset,Weight\n"
        "1,2,Undirected,0,,,1\n2,30,Undirected,1,,,1\n30,1,Undirected,2,,,1\n",
        "1 2\n#my note\n2\u00a030\n\u00a0\n\u200b30 \u00a0 1\n",
        "weight|target|source\n0,5|2|1\n1|30|2\n1|1|30\n",
    ],
)
def test_layouts_return_the_same_graph(text, newline):
    network = read_content(text.replace("\n", newline))
    assert get_pairs(network) == PAIRS and network.times is None


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("% asym positive\n30 1 1 9\n1 2 1 7\n2 30 1 8\n", "source,target,weight,time"),
        ("7\t1\t2\tMP\tPC\n8\t2\t30\tPC\tPC\n9\t30\t1\tPC\tMP\n", ["time", "source", "target"]),
        ("Timestamp,Sender,Recipient\n8,2,30\n7,1,2\n9,30,1\n", None),
    ],
)
def test_contacts_are_sorted_by_time(text, columns):
    network = read_content(text, columns)
    assert get_pairs(network) == PAIRS and network.times.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("fields", "times"),
    [
        ([2**62 + 1, 2**62 + 2, 2**62 + 3], None),
        ([0.1 + 0.2, 1700000000.1234567, 1700000000.123457], None),
        (["0,5", "1", "1200,25"], [0.5, 1, 1200.25]),
        (["2024-01-02 09:30", "2024-01-13", "2024-02-01T01:00+01:00"], DATES),
        (["02.01.2024 09:30", "13.01.2024 00:00", "01.02.2024"], DATES),
        (["1/2/2024 9:30 AM", "1/13/2024", "2/1/2024"], DATES),
        (["2 Jan 2024 09:30", "January 13, 2024", "1-Feb-2024"], DATES),
        ([f"2024-01-02 00:00:00.00000000{n}" for n in (1, 2, 3)], "datetime64[ns]"),
    ],
)
def test_times_keep_their_precision(fields, times):
    rows = "".join(f"{a};{b};{field}\n" for (a, b), field in zip(PAIRS, fields, strict=True))
    expected = np.array(fields, times) if isinstance(times, str | None) else times
    np.testing.assert_array_equal(read_content(f"source;target;time\n{rows}").times, expected)


def test_date_and_time_of_day_columns_are_joined():
    text = "1 2 2024-01-02 09:30\n2 30 2024-01-13 00:00\n30 1 2024-02-01 00:00\n"
    np.testing.assert_array_equal(read_content(text, "source,target,time").times, DATES)


LABELS = st.sampled_from(["007", "7", "7.5", "NA", "nan", "#jax", "=1+1", "Zoë", 'a "b", c;'])


@given(st.lists(st.tuples(LABELS, LABELS), min_size=1, max_size=30), st.sampled_from(",;\t"))
def test_labels_are_preserved_and_dropped_rows_are_counted(rows, delimiter):
    frame = pd.DataFrame([("x", "y"), *rows], columns=["source", "target"])
    graph = nx.from_pandas_edgelist(frame)
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    loops = sum(a == b for a, b in rows)
    for network in read_content(frame.to_csv(sep=delimiter, index=False)), jg.read_edges(frame):
        assert nx.utils.graphs_equal(network.to_networkx(), graph)
        assert (network.loops, network.repeats) == (loops, len(frame) - loops - graph.size())


def test_composed_and_decomposed_accents_are_one_node():
    assert get_pairs(read_content("from,to\nZoe\u0308,a\nb,Zoë\n")) == [
        ["Zoe\u0308", "a"],
        ["b", "Zoe\u0308"],
    ]


def test_an_ambiguous_header_warns():
    text = "who,whom\nann,bob\nbob,cy\ncy,ann\n"
    with pytest.warns(UserWarning, match="header=True"):
        assert read_content(text).nodes == 5
    assert read_content(text, header=True).nodes == 3


def test_labels_that_differ_in_case_are_distinct_and_warn():
    with pytest.warns(UserWarning, match="such as 'Ann' and 'ANN'"):
        assert read_content("from,to\nAnn,Bob\nBob,ANN\n").nodes == 3


def test_archives_workbooks_and_encodings_are_read(tmp_path):
    for suffix, module in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        (tmp_path / f"edges.{suffix}").write_bytes(module.compress(PLAIN.encode()))
    (directory := tmp_path / "konect").mkdir()
    (directory / "out.net").write_text(PLAIN)
    (directory / "README.net").write_text("Notes")
    for archive_format in "zip", "bztar":
        shutil.make_archive(tmp_path / "edges", archive_format, directory)
    with pd.ExcelWriter(tmp_path / "edges.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="Notes")
        table = pd.DataFrame(PAIRS, columns=["Source", "Target"]).astype(int)
        table.to_excel(book, index=False, startrow=2)
    assert [get_pairs(jg.read_edges(path)) for path in tmp_path.glob("edges.*")] == [PAIRS] * 6
    assert get_pairs(read_content(PLAIN.encode("utf-16"), encoding="utf-16")) == PAIRS

    (tmp_path / "truncated.gz").write_bytes(gzip.compress(PLAIN.encode())[:-9])
    with pytest.raises(ValueError, match="is corrupt"):
        jg.read_edges(tmp_path / "truncated.gz")


@pytest.mark.parametrize("banner", ["%%MatrixMarket", "%MatrixMarket"])
def test_matrix_market_keeps_isolated_nodes(banner):
    network = read_content(
        f"{banner} matrix coordinate pattern symmetric\r\n4 4 3\r\n2 1\r\n3 2\r\n3 3"
    )
    assert network.degrees.tolist() == [1, 2, 1, 0] and (network.loops, network.repeats) == (1, 0)


def test_dataframe_labels_keep_their_types():
    frame = pd.DataFrame({"when": DATES[::-1], "src": [30, 2, 1], "dst": [1, 30, 2]})
    network = jg.read_edges(frame)
    assert get_pairs(network) == [[1, 2], [2, 30], [30, 1]] and (network.times == DATES).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows of data"),
        ("source,target\n", "has a header and no rows"),
        ("1 1\n2 2\n", "has no edge between two different nodes"),
        ("1\n2\n", "has one column"),
        ("1 2 5\n2 3 6\n", r"3 columns are ambiguous. The table starts:\s+1  2  5\s+2  3  6"),
        ("# c\n1 2\n\n3,4\n4 5\n", r"line 4 \('3,4'\) has only the field .* delimiter"),
        ("from,to\na,b\nb c\nc,a\n", "line 3 .* has only the field 'b c'"),
        ("from,to,weight\na,b,1\nTotal,,1\n", "line 3 .* has only the field 'Total'"),
        ("a b\nAnn Lee c\nb c\n", "line 2 .* the third is not a numeric weight"),
        ("from,to\na,b\nb,c,1\n", "line 3 .* has 3 fields"),
        ("source target w\n1 2 5\n2  3\n3 4 6\n", "line 3 .* an endpoint or its last field"),
        ("source target w\n1 2 5\n 2 3\n", "line 3 .* an endpoint or its last field"),
        ("0 1 2\n1 2\n2 3\n3\n", "line 1 .* in an adjacency list"),
        ("1700 1 2\n1701 2 3\n1702 3\n", "3 columns are ambiguous"),
        ("1 2\n" * 300 + "3 4 5 6\n", "line 301 .* has 4 fields"),
        ('from,to\na,b\n"c,d\ne,f\n', "line 3 .* quotation"),
        ("from,to,time\na,b,1\n,,\nb,c,soon\nc,d,3\n", "line 4 .* not a plain number"),
        ("from,to,time\na,b,1\nb,c,\n", "line 3 .* has no time"),
        ("from,to,date\na,b,01/02/2024\n", "line 2 .* date is ambiguous"),
        ("from;to;time\na;b;1,234\n", "decimals or thousands"),
        ("from,to\nZoë,a\n".encode("cp1252"), "is not utf-8 text at line 2: .* `encoding`"),
        ("% bip unweighted\n1 1\n1 2\n", "is bipartite"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 5\n", "Line 3"),
        (f"%%MatrixMarket matrix coordinate pattern general\n{10**9} {10**9} 0\n", "the limit"),
    ],
)
def test_an_invalid_file_raises_with_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        read_content(text)


@pytest.mark.parametrize("columns", ["source", "source,target,time", "source,source,target", 3])
def test_invalid_columns_raise(columns):
    with pytest.raises(ValueError, match=r"^columns="):
        read_content(PLAIN, columns)


@pytest.mark.parametrize(("module", "limit"), [(files, "MAX_BYTES"), (edge_rows, "MAX_ROWS")])
def test_a_file_that_exceeds_a_limit_raises(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(ValueError, match="exceeds the limit"):
        read_content(PLAIN)
