from xml.etree import ElementTree

import numpy as np

import unified_api as ua

HOSTILE = "<script>&\x01"


def texts(svg):
    """Parsing proves that the picture is well formed."""
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_tape_shows_types_shapes_and_the_bytes_held():
    w = ua.Variable(ua.ones((10, 25)), name=HOSTILE)
    with ua.GradientTape() as tape:
        loss = ua.sum(ua.exp(w) > 0) + ua.sum(ua.exp(w))  # <b>
    shown = texts(tape._repr_svg_())
    assert shown[0] == "GradientTape: 4 ops recorded, 3 kB held"
    assert {"Exp", "Sum", "Greater", "float32[10,25]", "1 kB", "<script>&\ufffd"} <= set(shown)
    assert any(text.endswith("# <b>") for text in shown)
    tape.gradient(loss, w)
    assert texts(tape._repr_svg_())[0] == "GradientTape: 4 ops recorded, used up"


def test_empty_tape():
    assert texts(ua.GradientTape()._repr_svg_())[0] == "GradientTape: 0 ops recorded, 0 B held"


def test_thousands_of_ops_are_folded_around_the_break():
    y = x = ua.asarray(1.0)
    with ua.GradientTape() as tape:
        tape.watch(x)
        for step in range(2000):
            y = ua.stop_gradient(y) if step == 1200 else y * 0.5 + 1
    assert len(tape._repr_svg_()) < 30_000
    page = tape.explain(y, x)._repr_html_()
    shown = texts(page[page.index("<svg") : page.index("</svg>") + 6])
    assert len(page) < 40_000 and "StopGradient" in shown
    assert sum(text.startswith("✕ stop gradient") for text in shown) == 1
    folded = [int(text.split()[1].replace(",", "")) for text in shown if text.startswith("⋮")]
    assert sum(folded) + sum(text.split()[0] in ("Mul", "Add", "StopGradient") for text in shown) == 3999


def test_explanation_is_escaped():
    v = ua.Variable(1.0, name="<script>")
    with ua.GradientTape() as tape:
        y = ua.stop_gradient(v)  # <script>
    assert "<script>" not in tape.explain(y, v)._repr_html_()


def test_traced_function():
    total = ua.Variable(0.0, name="total")

    @ua.function
    def step(x):
        total.assign_add(ua.sum(x))
        return ua.scan(lambda carry, item: (carry * item, carry), 1.0, x)[0]

    shown = texts(step.graph(ua.ones(3))._repr_svg_())
    assert {"parameter 0", "total", "Sum", "assign total", "return", "float32[3]"} <= set(shown)
    assert any(text.startswith("Scan of") for text in shown)


def test_tensors_and_variables():
    page = ua.asarray(np.float32([1, 3, np.nan]))._repr_html_()
    assert all(fact in page for fact in ("float32[3]", "12 B", "1 to 3", "mean 2", "1 NaN"))
    page = ua.Variable(ua.zeros((1000, 1000), dtype=ua.bfloat16), trainable=False, name=HOSTILE)._repr_html_()
    assert "&lt;script&gt;" in page and "not trainable" in page and len(page) < 1000
    pages = []
    ua.function(lambda x: pages.append(x._repr_html_())).graph(ua.ones(2))
    assert "float32[2]" in pages[0]


def test_looking_at_a_variable_does_not_watch_it():
    with ua.GradientTape() as tape:
        ua.Variable(1.0)._repr_html_()
    assert tape.watched_variables() == ()
