"""How the functions of a C++ pass are found and ranked, on made-up sources."""

from collections import Counter

from relayreduce.descent.cpp_text import best_fitting, definitions_in, registered

SOURCE = """namespace tvm {
Expr Declared(const Call& call);

class FoldNegations : public Rewrite {
 public:
  FoldNegations() { pattern_ = IsOp("negative")({IsOp("negative")({x_})}); }
};

class FoldSum : public Rewrite {
  // It does not touch IsOp("abs").
  FoldSum() { pattern_ = IsOp("add")({IsOp("negative")({x_}), y_}); }
};

Expr ReluRewrite(const Call& call,
                 const Message& message) {
  if (call) {
    return call;
  }
}

RELAY_REGISTER_OP("nn.relu").set_attr<FRule>("FRule", ReluRewrite);
RELAY_REGISTER_UNARY_OP("abs")
    .describe(R"code(abs(x);
)code");
}
"""
FOUND = list(definitions_in("a.cc", SOURCE.splitlines()))


def test_a_definition_has_its_lines_and_a_declaration_is_none():
    places = [(each.name, each.first, each.last) for each in FOUND]
    assert places == [("FoldNegations", 4, 7), ("FoldSum", 9, 12), ("ReluRewrite", 14, 19)]


def test_the_pattern_that_covers_the_result_comes_first():
    def first(*operators):
        return best_fitting(FOUND, Counter(operators), ["add", "negative", "abs"])[0].name

    assert first("negative", "negative") == "FoldNegations"
    assert first("negative", "add") == "FoldSum"
    assert "abs" not in FOUND[1].operators


def test_a_rule_is_its_registered_function_or_else_the_macro():
    assert registered(SOURCE, "nn.relu", "FRule") == "ReluRewrite"
    assert registered(SOURCE, "abs", "FRule") == "RELAY_REGISTER_UNARY_OP"
    assert registered(SOURCE, "nn.re", "FRule") == ""


def test_a_long_class_is_split_into_its_methods():
    method = ["  void Visit{}() {{", *["    x++;"] * 80, "  }}"]
    lines = [line.format(name) for name in "AB" for line in method]
    (long,) = definitions_in("a.cc", ["class Pass {", *lines, "};"])
    assert [(x.name, x.first) for x in long.parts] == [("Pass::VisitA", 2), ("Pass::VisitB", 84)]
