import json

import numpy as np

from svmcli.errors import Option, OptionError
from svmcli.report.layout import format_field, format_json, format_table, format_truncated_list

MESSAGE = t"Try {Option('scale', False)} or {Option('lam', 0.5)}."
EXPECTED_MESSAGE = "Try --no-scale or --lambda 0.5."


def test_messages_and_errors_are_rendered_with_flags():
    report = json.loads(format_json({"notes": [MESSAGE, "text"], "failure": OptionError(MESSAGE)}))
    assert report == {"notes": [EXPECTED_MESSAGE, "text"], "failure": EXPECTED_MESSAGE}
    assert format_field("Note", MESSAGE) == [f"Note         {EXPECTED_MESSAGE}"]


def test_json_is_strict_and_escapes_control_characters():
    assert format_json([np.array([0.1, np.inf]), "é\x9b\u202e"]) == r'[[0.1,null],"é\u009b\u202e"]'


def test_table_aligns_text_left_and_numbers_right():
    lines = format_table(["name", "value"], [["a", -0.0], ["b", None]], indent="")
    assert lines == ["name  value", "a         0", "b         -"]


def test_a_list_is_truncated_only_by_two_or_more():
    assert format_truncated_list("abc", 2) == "a, b, c"
    assert format_truncated_list("abcd", 2) == "a, b and 2 more"
