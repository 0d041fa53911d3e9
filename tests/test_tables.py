import csv
import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from audiocap.data.captions import read_captions, read_predictions
from audiocap.data.cells import parse_list
from audiocap.data.names import NameIndex, normalize_file_name
from audiocap.data.tables import escape_formula, read_text
from audiocap.errors import UserError

CLEAN_CSV = 'file_name,caption\n"dog, big.wav",A dog barks; twice\ncafé.wav,"Cups ""clink"" €2"\n007.wav,NA\n'
CAPTIONS = {"dog, big.wav": "A dog barks; twice", "café.wav": 'Cups "clink" €2', "007.wav": "NA"}
RECORDS = [{"file_name": name, "text": caption} for name, caption in CAPTIONS.items()]


def join_with_delimiter(delimiter):
    return "".join(
        delimiter.join(f'"{c.replace(chr(34), 2 * chr(34))}"' for c in row) + "\n"
        for row in csv.reader(CLEAN_CSV.splitlines())
    )


SERIALIZED = {
    **{encoding: CLEAN_CSV.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")},
    "semicolons": ("sep=;\n" + join_with_delimiter(";")).encode(),
    "tabs": join_with_delimiter("\t").encode("utf-16"),
    "padded": join_with_delimiter(", ").encode(),
    "crlf": CLEAN_CSV.replace("\n", "\r\n").encode(),
    "cr": CLEAN_CSV.replace("\n", "\r").encode(),
    "header case": CLEAN_CSV.replace("file_name,caption", "File Name,CAPTION").encode(),
    "title and empty rows": f'My "best" captions, 2024\n\n{CLEAN_CSV}\n,\n'.encode(),
    "empty columns": CLEAN_CSV.replace("\n", ",,\n").encode(),
    "json lines": "\r\n\r\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig"),
    "json array": json.dumps(RECORDS, indent=2).encode(),
    "wavcaps": json.dumps(
        {"num_captions_per_audio": 1, "data": [{"audio": n, "caption": c} for n, c in CAPTIONS.items()]}
    ).encode(),
    "wavcaps without paths": json.dumps(
        {"data": [{"id": n, "audio": "wav_path", "caption": c, "duration": 9.5} for n, c in CAPTIONS.items()]}
    ).encode(),
    "coco results": json.dumps([{"image_id": n, "caption": c} for n, c in CAPTIONS.items()]).encode(),
    "mapping": json.dumps(CAPTIONS).encode(),
    "pycocoevalcap": json.dumps({name: [{"caption": text}] for name, text in CAPTIONS.items()}).encode(),
}


@pytest.fixture(scope="module")
def write_table(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def write_content(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.mark.parametrize("variant", SERIALIZED)
def test_table_variants_give_same_captions(write_table, variant):
    path = write_table(SERIALIZED[variant])
    assert read_predictions(path) == CAPTIONS
    assert {key: file.captions for key, file in read_captions(path).items()} == {
        name: (caption,) for name, caption in CAPTIONS.items()
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        (b"RIFF\x24\0\0\0WAVE", "not a text file"),
        ("a.wav,a dog\n", "no header with a file_name"),
        ("file_name,caption\n", "has no rows"),
        ("file_name,caption,Caption\na.wav,x,y\n", "two columns named caption"),
        ("file_name,caption\na.wav,a dog, a cat\n", "line 2 has 3 cells"),
        ('file_name,caption\na.wav,x\nb.wav,"a dog\nc.wav,rain\n', "line 3 has a stray or unclosed"),
        ('file_name, caption\nb.wav, "a dog\nc.wav, rain\n', "line 2 has a stray or unclosed"),
        ('file_name,caption\na.wav,"two\nlines"\nb.wav,\n', "line 4: 'b.wav' has no caption"),
        ("file_name,caption\n,a dog\n", "no file_name"),
        ("file_name,caption,split\na.wav,x,fold\n", "split is 'fold'"),
        ("clip,caption\na.wav,x\n", "no file_name; the columns are clip, caption"),
        ("file_name,label\na.wav,x\n", "no column named caption"),
        ("file_name,caption,reference\na.wav,x,y\n", "either caption or reference"),
        ("file_name,captions\na.wav,\"['a dog', 'ra...\"\n", "line 2: .* not a complete list"),
        ('file_name,captions\na.wav,"[\u2018a dog\u2019, \u2018rain\u2019]"\n', "not a complete list"),
        ("file_name,captions\na.wav,[]\n", "has no caption"),
        ("file_name,start,end,caption\na.wav,4,4,x\n", "ends at 4 s, which is not after its start"),
        ("file_name,start,end,caption\na.wav,-1,4,x\n", "'-1' is not a time"),
        ("file_name;start;end;caption\na.wav;1,200;1,300;x\n", "comma in start '1,200' is ambiguous"),
        ("file_name,start,onset,caption\na.wav,1,2,x\n", "either start or onset"),
        ("file_name,caption,split\na.wav,x,train\na.wav,y,test\n", "in split 'test', and earlier in 'train'"),
        ("file_name,caption\na.wav,x\n a.wav,y\n", "one clip or two"),
        ("youtube_id,start_time,caption\n#NAME?,30,x\n", "a spreadsheet turned"),
        ('{"file_name": "a.wav", "caption": "x"}\n{"file_name": "b.w', "line 2"),
    ],
)
def test_invalid_table_error_names_cause(write_table, content, message):
    with pytest.raises(UserError, match=message):
        read_captions(write_table(content))


def test_rows_of_one_clip_are_merged(write_table):
    nfd = unicodedata.normalize("NFD", "é")
    path = write_table(f"file_name,caption,split,group\né.wav,x,Val,\nb.wav,y,,\n./{nfd}.wav,x,,tape\n")
    first, second = read_captions(path).values()
    assert (first.captions, first.split, first.group) == (("x", "x"), "validation", "tape")
    assert (second.split, second.group) == (None, None)


def test_duplicate_row_of_several_captions_counts_once(write_table):
    path = write_table("file_name,caption_1,caption_2\na.wav,x,y\n" * 2)
    assert read_captions(path)["a.wav"].captions == ("x", "y")


def test_predictions_may_be_empty_or_duplicated_but_not_conflicting(write_table):
    rows = "file_name,caption_predicted\na.wav,\nb.wav,rain\nb.wav,rain \n"
    assert read_predictions(write_table(rows)) == {"a.wav": "", "b.wav": "rain"}
    with pytest.raises(UserError, match=r"line 5: '\./b\.wav' already has a different prediction .*line 3"):
        read_predictions(write_table(rows + "./b.wav,snow\n"))


def test_published_tables(shared_data):
    clotho = read_captions(shared_data / "clotho" / "clotho_captions_development.csv")
    assert len(clotho) == 3839 and {len(file.captions) for file in clotho.values()} == {5}
    assert clotho["Ambience Birds.wav"].file_name == " Ambience Birds.wav"
    audiocaps = read_captions(shared_data / "audiocaps" / "test.csv")
    assert len(audiocaps) == 975 and {len(file.captions) for file in audiocaps.values()} == {5}
    index = NameIndex({file.file_name: file.aliases for file in audiocaps.values()})
    for name in ["Y7fmOlUlwoNg.wav", "7fmOlUlwoNg", "test/7fmOlUlwoNg_20000_30000.flac", "103549.wav"]:
        assert index.find(name) == "7fmOlUlwoNg_20.wav"


def test_name_index_matches_unambiguous_path_suffixes():
    index = NameIndex(dict.fromkeys(["a/x.wav", "b/x.wav", "c/y.wav", "z.wav", "z.mp3", "take 1.2.wav"], ()))
    assert index.find("C:\\data\\a\\x.wav") == "a/x.wav"
    assert index.find("y.npy") == "c/y.wav"
    assert index.find("audio/z.mp3") == "z.mp3"
    assert index.find("take\N{NO-BREAK SPACE}1.2") == "take 1.2.wav"
    assert index.find("d/y.wav") is index.find("take 1.3") is None
    for name in ("x.wav", "z"):
        with pytest.raises(UserError, match="could mean any of"):
            index.find(name)


texts = st.text("ab é€犬'\"=+-@,;\t\n", min_size=1, max_size=8).filter(lambda text: text == text.strip())
fast_settings = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@fast_settings
@given(st.dictionaries(texts, texts, min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_formula_escaping_round_trips(write_table, captions, delimiter):
    rows = [
        [escape_formula(name, is_path=True), escape_formula(caption)] for name, caption in captions.items()
    ]
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)
    path = write_table("")
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["file_name", "caption_predicted"], *rows])
    assert read_predictions(path) == captions


@fast_settings
@given(texts, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_is_never_decoded_as_code_page(write_table, text, encoding):
    assert read_text(write_table(text.encode(encoding))) == text


@fast_settings
@given(texts)
def test_file_name_spellings_normalize_equally(name):
    assert (
        normalize_file_name(f".\\{unicodedata.normalize('NFD', name)} ")
        == normalize_file_name(f" {name}")
        == name
    )


@pytest.mark.parametrize(
    ("encoding", "row"),
    [
        ("cp1251", "a.wav,собака лает под дождём"),
        ("gbk", "a.wav,狗在叫"),
        ("cp932", "a.wav,犬が吠えている"),
        ("cp1252", "rivière.wav,a river"),
        ("cp1252", "naïve.wav,un niño llora"),
        pytest.param("cp1251", "a.wav,a dog barks\n" * 50 + "собака лает.wav,a dog", id="sparse-cp1251"),
        pytest.param("gbk", "a.wav,a dog barks\n" * 50 + "b.wav,一个男人在说话", id="sparse-gbk"),
        pytest.param("utf-16", "a.wav," + "いぬがほえている" * 9, id="utf-16-of-ascii-bytes"),
        pytest.param("cp1252", "a.wav,a dog\n" * 20_000 + "café.wav,cups", id="late-cp1252"),
        pytest.param("utf-8", "a.wav,a dog\n" * 20_000 + "café.wav,cups", id="late-utf-8"),
    ],
)
def test_encoding_is_detected(write_table, encoding, row):
    text = f"file_name,caption\n{row}\n"
    assert read_text(write_table(text.encode(encoding))) == text


@fast_settings
@given(st.lists(texts, min_size=1, max_size=12))
def test_serialized_lists_round_trip(items):
    array = np.array(items, dtype=object)
    for cell in (items, tuple(items), json.dumps(items), array, repr(array), list(np.array(items))):
        assert parse_list(str(cell)) == items


@pytest.mark.parametrize("cell", ["[dog barks]", '"beep" and "boop"', "(none)", '["beep" twice]', "None"])
def test_plain_caption_is_not_a_list(cell):
    assert parse_list(cell) == [cell]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("file_name,caption,predicted_caption\na,ref,pred\n", "pred"),
        ("file_name,reference,caption,score\na,ref,pred,0.5\n", "pred"),
        ("file_name,caption_1,my_model\na,ref,pred\n", "pred"),
        ('preds,cands,mrefs,fname\n"[92, 4]",pred,"[\'ref\']",a\n', "pred"),
        ('{"file_name": "a", "caption": "ref", "prediction": null}', ""),
        ('{"file_name": "a", "caption": "ref", "prediction": ["pred"]}', "pred"),
        ('{"file_name": "a", "text": "pred", "chunks": [{"text": "x"}], "confidence": 0.5}', "pred"),
        ('{"file_name": "a", "text": "", "chunks": []}', ""),
        ('{"audio": {"path": "a"}, "caption": "ref", "prediction": [{"generated_text": "pred"}]}', "pred"),
    ],
)
def test_prediction_column_is_selected(write_table, content, expected):
    assert read_predictions(write_table(content)) == {"a": expected}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file_name,caption,my_model\na,ref,pred\n", "caption or my_model; pass --prediction_column"),
        ("file_name,caption,my_model\na,ref,\n", "caption or my_model"),
        ("file_name,caption,text\na,ref,pred\n", "caption or text"),
        ('file_name,caption,preds\na,ref,"[92, 4]"\n', "caption or preds"),
        ('{"file_name": "a", "caption": "ref", "output": {"best": "pred"}}', "caption or output"),
        ('{"file_name": "a", "caption": "ref", "prediction": {"best": "pred"}}', "not a complete list"),
        ("file_name,prediction,cands\na,x,y\n", "prediction or cands"),
        (
            "file_name,caption,prediction\na,ref,pred\nb,ref\n",
            "line 3: 'b' has no cell in the column prediction",
        ),
        (
            '{"file_name": "a", "caption": "ref", "prediction": ["x", "y"]}',
            "2 captions in the column prediction",
        ),
        ("file_name,caption_1,caption_2\na,x,y\n", "no column of predictions"),
    ],
)
def test_references_are_never_read_as_predictions(write_table, content, message):
    with pytest.raises(UserError, match=message):
        read_predictions(write_table(content))


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        ("start;end", "61.5;64", (61.5, 64)),
        ("Start Time (s);End Time (s)", "61,5;64,000", (61.5, 64)),
        ("onset;offset", "1:01.5;00:01:04,000", (61.5, 64)),
        ("start_ms;end_ms", "61500;64000", (61.5, 64)),
        ("offset;duration", "61.5;2.5", (61.5, 64)),
        ("start;end", "61.5;", (61.5, None)),
        ("start;end", ";", (None, None)),
        ("duration", "10", (None, None)),
        ("youtube_id;start_time", "abc;30", (None, None)),
    ],
)
def test_time_columns(write_table, columns, cells, expected):
    (file,) = read_captions(write_table(f"file_name;{columns};caption\na.wav;{cells};x\n")).values()
    assert (file.start, file.end) == expected
