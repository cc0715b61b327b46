from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.optimize import isotonic_regression

from qdiff.bayes._layout import _nearest_ascending

CONDITIONS = {
    "query": "HYPOVOLEMIA",
    "evidence": {"BP": "LOW", "CVP": ["LOW", "NORMAL"]},
    "do": {"VENTLUNG": "LOW"},
    "likelihood": {"HISTORY": [0.9, 0.2]},
}


@pytest.mark.parametrize(
    ("name", "resize"), [("alarm", True), ("alarm", False), ("insurance", True), ("hepar2", True)]
)
def test_no_label_overlaps_is_cut_off_or_is_crossed(example, name, resize):
    network, figure = example(name), Figure(dpi=130, layout="constrained")
    ax = network.plot(figure.subplots(), **CONDITIONS if name == "alarm" else {}, resize=resize)
    figure.draw_without_rendering()
    labels = [text.get_window_extent() for text in ax.texts]
    boxes = [patch.get_window_extent() for patch in ax.patches]
    assert len(labels) == len(network.nodes)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    for label, box in zip(labels, boxes, strict=True):
        assert box.count_contains(label.corners()) == figure.bbox.count_contains(box.corners()) == 4
    along = np.linspace(0, 1, 9)
    segments = (
        segment for path in ax.collections[0].get_paths() for segment, _ in path.iter_bezier()
    )
    points = ax.transData.transform(np.concatenate([segment(along) for segment in segments]))
    assert not any(label.count_contains(points) for label in labels)
    assert not resize or ax.texts[0].get_fontsize() > 8


def test_an_intervention_cuts_the_arrows_into_its_node(example):
    ax = example("alarm").plot(Figure().subplots(), **CONDITIONS)
    assert len(ax.collections[0].get_paths()) == 46 - 3
    assert {"CVP\nin {LOW, NORMAL}", "HISTORY\n~ 0.9:0.2"} <= {text.get_text() for text in ax.texts}


def test_a_misspelt_node_is_refused(burglary):
    with pytest.raises(ValueError, match="Unknown node 'alarn'"):
        burglary.plot(Figure().subplots(), evidence={"alarn": "yes"})


def test_the_layouts_isotonic_regression_is_scipys():
    for values in np.random.default_rng(0).normal(size=(20, 9)):
        np.testing.assert_allclose(_nearest_ascending(values), isotonic_regression(values).x)
