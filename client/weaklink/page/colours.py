"""The colours of every page.

A chart carries the light ones as plain attributes, so that it stands alone once it is saved. In dark
mode, the style sheet swaps each for its dark partner.
"""

PAIRS = {
    "paper": ("#ffffff", "#14181f"),
    "wash": ("#f5f7fa", "#1d232d"),
    "line": ("#dde2ea", "#343d4b"),
    "grey": ("#7a8596", "#8792a3"),
    "muted": ("#5b6575", "#a4aebd"),
    "ink": ("#1c2330", "#e6eaf0"),
    "red": ("#b93d0b", "#ff9466"),
    "alert": ("#fff4ed", "#33221a"),
    "amber": ("#8a6100", "#e6b84d"),
    "green": ("#17703a", "#6fd394"),
    "blue": ("#1d63c4", "#82b4ff"),
    "tint": ("#e7effb", "#1f2e45"),
    "purple": ("#7c3aad", "#c79bf0"),
}
LIGHT = {name: light for name, (light, _) in PAIRS.items()}
DARK = {name: dark for name, (_, dark) in PAIRS.items()}
