import re
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from svmcli.explain.mathml import convert_to_mathml


@given(st.lists(st.floats(1e-3, 1e5).map("{:.4f}".format), min_size=1, max_size=8))
def test_pieces_keep_every_number_in_order(numbers):
    mathml = convert_to_mathml("f = " + " + ".join(f"{number}αᵢ" for number in numbers))
    assert re.findall("<mn>(.*?)</mn>", mathml) == numbers
    pieces = [ElementTree.fromstring(piece) for piece in mathml.split("<wbr>")]
    assert len(pieces) >= len(numbers) and all(piece.tag == "math" for piece in pieces)
