"""The data sets: their sources, their terms, and where they go."""

from collections.abc import Callable
from dataclasses import dataclass

from . import Files, layouts, salads
from .download import Source


@dataclass(frozen=True)
class DataSet:
    folder: str  # Within SENNIT_DATA.
    credit: str
    terms: str
    source: Source
    lay_out: Callable[[Files], Files]


SETS = {
    "fashion-mnist": DataSet(
        folder="fashion-mnist",
        credit="Fashion-MNIST, by Xiao, Rasul and Vollgraf (2017).",
        terms="The MIT licence, copyright 2017 Zalando SE.",
        source=Source(
            repository="zalandoresearch/fashion-mnist",
            commit="b2617bb6d3ffa2e429640350f613e3291e10b141",
            sha256="a2a29c5652e6609868aee6d0d67a868b67bbd4211a46625d10ac60249cb95413",
            paths=tuple(
                f"data/fashion/{part}-{kind}-ubyte.gz"
                for part in ("train", "t10k")
                for kind in ("images-idx3", "labels-idx1")
            ),
        ),
        lay_out=layouts.without_folders,
    ),
    "speech": DataSet(
        folder="speech",
        credit="The Free Spoken Digit Dataset, recorded and labelled by its six contributors.",
        terms="CC BY-SA 4.0: give credit, and share what you adapt under the same terms. "
        "https://creativecommons.org/licenses/by-sa/4.0/",
        source=Source(
            repository="Jakobovski/free-spoken-digit-dataset",
            commit="26eb9aaf76e81b692f806f9140c2d2777410d7a1",
            sha256="04e1baae96c6a26e39c623f2b01d0182ddae627ba0ac02a3cdc17ba2af99fd9b",
            folder="recordings",
        ),
        lay_out=layouts.recordings,
    ),
    "translation": DataSet(
        folder="translation",
        credit="Multi30k in German and English, by Elliott, Frank, Sima'an and Specia (2016).",
        terms="It derives from Flickr30K. Treat it as for non-commercial research and education "
        "only.",
        source=Source(
            repository="multi30k/dataset",
            commit="a3d2e0d26b56f3846f66a952536ffed4e401d05a",
            sha256="9d077a99ebbeff6aab70dd1eae7c9f2add989abc2623e44d84d941d495d63059",
            paths=tuple(
                f"data/task1/tok/{part}.lc.norm.tok.{language}"
                for part in ("train", "val", "test_2016_flickr")
                for language in ("de", "en")
            ),
        ),
        lay_out=layouts.sentences,
    ),
    "video": DataSet(
        folder="video/50salads",
        credit="50 Salads, filmed and labelled by Stein and McKenna (2013), with the features of "
        "Lea et al. (2017).",
        terms="CC BY-NC-SA 4.0: no commercial use; give credit, and share what you adapt under the "
        "same terms. https://creativecommons.org/licenses/by-nc-sa/4.0/",
        source=Source(
            repository="bityangke/AP_TCN",
            commit="655684133f9059b4a980ffc88d4fec6ae8735b87",
            sha256="05f45b848a7083bf1527b9f476d9020a90f5b41aa1a5705444a77ea7ea83a2c3",
            paths=salads.PATHS,
        ),
        lay_out=salads.arrays,
    ),
    "series": DataSet(
        folder="series",
        credit="Monthly CO2 at Mauna Loa in ppm, 1958 to 2020, measured by the Scripps CO2 "
        "Program. This copy drops the seasonally adjusted column, and marks the missing months.",
        terms="CC BY 4.0: give credit. https://creativecommons.org/licenses/by/4.0/",
        source=Source(
            repository="vega/vega-datasets",
            commit="cad85578e232704bb0453544742440038038c6a2",
            sha256="43eb063c427ff8b0f8d18eba93eddaf537edb5ede34374586b072b1a72661060",
            paths=("data/co2-concentration.csv",),
        ),
        lay_out=layouts.monthly_series,
    ),
}
