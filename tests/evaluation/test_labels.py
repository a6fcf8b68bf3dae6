import pytest

from langchain_cove import InputError
from langchain_cove.evaluation.labels import Label, read_label

DRAFT = "It is red. It is big."
RED = Label(True, [(6, 9)])


@pytest.mark.parametrize(
    ("columns", "label"),
    [
        ({"Label": " Supported"}, Label(False, [])),
        ({"label": "not supported"}, Label(True, None)),
        ({"supported": "FALSE"}, Label(True, None)),
        ({"hallucinated": 0.0}, Label(False, [])),
        ({"hallucinated": True, "wrong_spans": []}, Label(True, None)),
        ({"label": "pass", "wrong_spans": ""}, Label(False, [])),
        ({"wrong_spans": "[]"}, Label(False, [])),
        ({"Wrong spans": "red"}, RED),
        ({"wrong_spans": "['red']"}, RED),
        ({"wrong_spans": [6, 9]}, RED),
        ({"wrong_spans": "[6, 9]"}, RED),
        ({"wrong_spans": "[(6, 9)]"}, RED),
        ({"labels": [{"start": 6, "end": 9}]}, RED),
        ({"labels": [{"start": 7, "end": 10, "text": "red"}]}, RED),
        ({"labels": [{"start": 14, "end": 16, "text": "is"}]}, Label(True, [(14, 16)])),
    ],
)
def test_label_formats_are_parsed(columns, label):
    assert read_label(columns, DRAFT) == label


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"wrong_spans": ""}, "it has no label"),
        ({"label": 1}, "is ambiguous: name the column supported or hallucinated"),
        ({"label": "meh"}, "label must be supported or unsupported, not 'meh'"),
        ({"label": "supported", "wrong_spans": ["red"]}, "label and wrong_spans disagree"),
        ({"wrong_spans": ["blue"]}, "'blue', which is not in the answer"),
        ({"wrong_spans": ["It is"]}, "2 times in the answer"),
        ({"wrong_spans": [[6, 99]]}, "within the answer's 21 characters"),
        ({"wrong_spans": [None]}, "give words"),
    ],
)
def test_ambiguous_or_invalid_label_is_rejected(columns, cause):
    with pytest.raises(InputError, match=cause):
        read_label(columns, DRAFT)
