"""One small table, and the means to save and read it."""

import pandas as pd
from omegaconf import OmegaConf

from qdiff.cli._dataset import load_dataset
from qdiff.cli._main import CONF

FRAME = pd.DataFrame(
    {
        "floor area": [51.25, 1200.5, 78.0, 64.125, 93.5, 110.0],
        "city": ["Zürich", "New York", "NA", "Zürich", "NA", "New York"],
        "lift": ["yes", "no", "no", "yes", "yes", "no"],
        "price": [-1.5, 2500.0, 0.125, 4.0, 5.75, 6.0],
    }
)
FEATURES = [
    [51.25, 0, 0, 1, 1],
    [1200.5, 0, 1, 0, 0],
    [78, 1, 0, 0, 0],
    [64.125, 0, 0, 1, 1],
    [93.5, 1, 0, 0, 1],
    [110, 0, 1, 0, 0],
]
ARFF = """% Houses, "as Weka saves them"
@RELATION houses
@ATTRIBUTE 'floor area' integer
@ATTRIBUTE\tcity\t{ Zürich, 'New York', NA }
@attribute lift string
@attribute price real [-2, 2500]

@data
% the first quote comes late
""" + FRAME.to_csv(index=False, header=False).replace("New York", "'New York'")
CLEAN = FRAME.to_csv(index=False)
GERMAN = FRAME.to_csv(index=False, sep=";", decimal=",")


def read(path, labels=False, **options):
    defaults = OmegaConf.load(CONF / "data" / "table.yaml")
    return load_dataset(OmegaConf.merge(defaults, options, {"path": str(path)}), labels=labels)


def workbook(**sheets):
    def write(stream):
        with pd.ExcelWriter(stream, engine="openpyxl") as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)

    return write
