"""The attacks, by the names that `tabular.attack` takes."""

from advbook.tabular.methods.auto import Auto
from advbook.tabular.methods.moeva import CAA, MOEVA
from advbook.tabular.methods.penalised import CAPGD, CPGD, LowProFool
from advbook.tabular.methods.simple import Borrow, Corners, Switches
from advbook.tabular.search.state import Method

METHODS: dict[str, Method] = {
    "auto": Auto(),
    "lowprofool": LowProFool(),
    "cpgd": CPGD(),
    "capgd": CAPGD(),
    "moeva": MOEVA(),
    "caa": CAA(),
    "corners": Corners(),
    "switches": Switches(),
    "borrow": Borrow(),
}
