"""Export to an Excel workbook whose formulas predict one sample. Each step is a row of the Calculation sheet."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_range_abs, xl_rowcol_to_cell

from ..core.seeds import compute_fingerprint
from ..core.workbooks import AUTHOR
from ..runtime.errors import UserError
from ..runtime.inference.model import OUT_OF_DOMAIN_FLAG
from ..runtime.records import Array
from .formulas import STEP_DESCRIPTIONS, format_infix
from .graph import Node, Op, name_steps, sort_topologically
from .interpreter import MISSING, UNKNOWN, evaluate_graph
from .model_graph import ModelGraph, build_example_row

MAX_COLUMNS, MAX_CELLS, MAX_DECIMALS = 16_000, 2_000_000, 8
SHEETS = PREDICT_SHEET, MODEL_SHEET, STEPS_SHEET = "Predict", "Model", "Calculation"
NO_PREDICTION = "no prediction"
_RANGE_OPS = (Op.PRODUCT, Op.TOTAL, Op.LARGEST)  # their argument must be a range of cells
# Without these options, a string that starts with = would become a formula, and a URL a hyperlink.
_LITERAL_TEXT_OPTIONS = {"strings_to_formulas": False, "strings_to_urls": False}


def serialize_graph(graph: ModelGraph, name: str) -> bytes:
    graph.validate_no_trees(".xlsx")
    buffer = io.BytesIO()
    with Workbook(buffer, {"in_memory": True, **_LITERAL_TEXT_OPTIONS}) as workbook:
        workbook.set_properties({"author": AUTHOR})
        _WorkbookWriter(graph, workbook).write_sheets()
    return buffer.getvalue()


class _WorkbookWriter:
    def __init__(self, graph: ModelGraph, workbook: Workbook) -> None:
        self.graph, self.workbook, self.schema = graph, workbook, graph.schema
        self.predict_sheet, self.model_sheet, self.steps_sheet = map(workbook.add_worksheet, SHEETS)
        self.bold, self.nodes = workbook.add_format({"bold": True}), sort_topologically(graph.outputs)
        self.steps = name_steps(graph.outputs, {node.args[0] for node in self.nodes if node.op in _RANGE_OPS})
        self.step_rows = {node: row for row, node in enumerate(self.steps, 1)}
        self.example = build_example_row(graph.model)
        # Cached formula results, for viewers that do not recalculate.
        self.values = evaluate_graph(graph.outputs, self.schema, self.example)
        self.first_input_row = 6 + len(graph.output_names) + bool(graph.class_index)
        self.numeric_indices = [index for index, column in enumerate(self.schema.inputs) if not column.levels]
        self.weight_rows: dict[Node, int] = {}  # each node's first row on the Model sheet
        self.level_tables: dict[int, tuple[int, int]] = {}  # input index -> (row, count) of its spellings

    def write_sheets(self) -> None:
        cell_count = sum(node.width for node in self.steps) + sum(
            np.size(node.value) for node in sort_topologically([self.graph.predicted, self.graph.flag])
        )
        if cell_count > MAX_CELLS or max(node.width for node in self.nodes) > MAX_COLUMNS:
            raise UserError(
                f"This model is too large for a workbook, with {cell_count:,} cells. Write it as .onnx or .m."
            )
        self._write_weights()
        self.steps_sheet.write(0, 0, "Each row is one step from the inputs to the prediction.", self.bold)
        self.steps_sheet.set_column(0, 0, 64)
        for node, row in self.step_rows.items():
            self.steps_sheet.write(
                row, 0, ": ".join(filter(None, [self.steps[node], STEP_DESCRIPTIONS.get(node.name)]))
            )
            for index, value in enumerate(self.values[node][0].tolist()):
                self.steps_sheet.write_formula(row, index + 1, "=" + self._format_formula(node, index), None, value)
        self._write_results()
        self._write_inputs()
        for sheet in (self.model_sheet, self.steps_sheet):
            sheet.protect()  # no password: this only prevents accidental edits

    def _write_weights(self) -> None:
        self.model_sheet.set_column(0, 0, 34)
        for row, (key, text) in enumerate(self.graph.metadata.items()):
            self.model_sheet.write(row, 0, key, self.bold)
            self.model_sheet.write(row, 1, text)
        row = len(self.graph.metadata) + 3  # below the class names
        for index, column in enumerate(self.schema.inputs):
            if column.levels:
                codes = self.graph.build_level_codes(column)
                codes = {text: codes[text] for text in (*column.levels, *codes)}
                self.level_tables[index] = row, len(codes)
                row = self._write_block(
                    row, f"spellings of {column.label}, and their codes", [[*codes], [*codes.values()]]
                )
        rows: dict[str, int] = {}  # by content hash, since each trial value repeats the model's weights
        for step, name in self.steps.items():
            for node in self._list_inlined_nodes(step):
                if node not in self.weight_rows and (
                    node.op == Op.PRODUCT or (node.op == Op.CONSTANT and node.width > 1)
                ):
                    kind = "weights" if node.op == Op.PRODUCT else "numbers"
                    self.weight_rows[node] = rows.setdefault(compute_fingerprint(node.value), row)
                    if self.weight_rows[node] == row:
                        row = self._write_block(row, f"{kind} for {name}", np.atleast_2d(node.value.T).tolist())

    def _list_inlined_nodes(self, node: Node) -> list[Node]:
        """Return the nodes that are inlined in the formula of `node`, followed by `node`."""
        return [
            *(inlined for arg in node.args if arg not in self.steps for inlined in self._list_inlined_nodes(arg)),
            node,
        ]

    def _write_block(self, row: int, title: str, rows: Sequence[Sequence[Any]]) -> int:
        """Write `title` and `rows` to the Model sheet from `row`, and return the start row of the next block."""
        self.model_sheet.write(row, 0, title, self.bold)
        for offset, values in enumerate(rows):
            self.model_sheet.write_row(row + offset, 1, values)
        return row + len(rows) + 1

    def _format_input_ref(self, index: int) -> str:
        return f"{PREDICT_SHEET}!$B${self.first_input_row + index + 1}"

    def _format_level_code(self, index: int) -> str:
        row, code_count = self.level_tables[index]
        texts, codes = (
            f"{MODEL_SHEET}!{xl_range_abs(table_row, 1, table_row, code_count)}" for table_row in (row, row + 1)
        )
        return f'SUMPRODUCT(EXACT(TRIM({self._format_input_ref(index)}&""),{texts})*({codes}-({UNKNOWN})))+({UNKNOWN})'

    def _format_operand(self, node: Node, index: int) -> str:
        index = min(index, node.width - 1)
        return (
            xl_rowcol_to_cell(self.step_rows[node], index + 1)
            if node in self.steps
            else self._format_formula(node, index)
        )

    def _format_range(self, node: Node) -> str:
        return xl_range_abs(self.step_rows[node], 1, self.step_rows[node], node.width)

    def _format_formula(self, node: Node, index: int) -> str:
        match node.op:
            case Op.NUMBERS:
                return f"N({self._format_input_ref(self.numeric_indices[index])})"
            case Op.KNOWN:
                return f"IF({_format_is_number(self._format_input_ref(self.numeric_indices[index]))},1,0)"
            case Op.LEVEL:
                return self._format_level_code(node.value)
            case Op.CONSTANT if node.width == 1:
                return repr(float(node.value[0])).upper().removesuffix(".0")
            case Op.CONSTANT:
                return f"{MODEL_SHEET}!{xl_rowcol_to_cell(self.weight_rows[node], index + 1)}"
            case Op.TOTAL | Op.LARGEST:
                return f"{'SUM' if node.op == Op.TOTAL else 'MAX'}({self._format_range(node.args[0])})"
            case Op.PRODUCT:
                row = self.weight_rows[node] + index
                weights = f"{MODEL_SHEET}!{xl_range_abs(row, 1, row, len(node.value))}"
                return f"SUMPRODUCT({self._format_range(node.args[0])},{weights})"
            case Op.TAKE:
                return self._parenthesize_operand(node.args[0], int(node.value[index]))
            case Op.JOIN:
                starts = np.cumsum([0, *(arg.width for arg in node.args)])
                arg_index = int(np.searchsorted(starts, index, "right")) - 1
                return self._parenthesize_operand(node.args[arg_index], index - int(starts[arg_index]))
        args = [self._format_operand(arg, index) for arg in node.args]
        if node.op in (Op.GREATER, Op.EQUAL):
            return f"IF({args[0]}{'>' if node.op == Op.GREATER else '='}{args[1]},1,0)"
        function = "LN" if node.op == Op.LOG else node.op.upper()
        return format_infix(node, args, self.steps, ("+", "-", "*", "/")) or f"{function}({','.join(args)})"

    def _parenthesize_operand(self, node: Node, index: int) -> str:
        return self._format_operand(node, index) if node in self.steps else f"({self._format_operand(node, index)})"

    def _write_results(self) -> None:
        graph, sheet, last_row = self.graph, self.predict_sheet, self.first_input_row + len(self.schema.inputs)
        title_style = {"bold": True, "font_size": 14}
        sheet.write(0, 0, f"Predicting {', '.join(self.schema.target_names)}", self.workbook.add_format(title_style))
        sheet.write(1, 0, "Type a sample into the yellow cells. Leave a cell empty if its value is missing.")
        style = {"bold": True, "bg_color": "#DDEBF7", "border": 1, "align": "right"}
        notes = f"$E${self.first_input_row + 1}:$E${last_row}"
        is_valid = f'AND({STEPS_SHEET}!{self._format_operand(graph.usable, 0)}=1,COUNTIF({notes},"not a number")=0)'
        results: list[tuple[str, str, Any]] = []
        for index, name in enumerate(graph.output_names):
            cell = f"{STEPS_SHEET}!{self._format_operand(graph.predicted, index)}"
            results.append((name, cell, float(self.values[graph.predicted][0, index])))
        if graph.class_index:
            row, classes = len(graph.metadata) + 1, self.schema.classes
            self._write_block(row, "classes", [classes])
            class_ref = f"{STEPS_SHEET}!{self._format_operand(graph.class_index, 0)}"
            cell = f"INDEX({MODEL_SHEET}!{xl_range_abs(row, 1, row, len(classes))},1,{class_ref}+1)"
            results.insert(0, (self.schema.targets[0].name, cell, classes[int(self.values[graph.class_index][0, 0])]))
        for row, (name, cell, value) in enumerate(results, 3):
            sheet.write(row, 0, name, self.bold)
            cell_format = self.workbook.add_format(
                style | {"num_format": _choose_number_format(value, bool(graph.class_index))}
            )
            sheet.write_formula(row, 1, f'=IF({is_valid},{cell},"{NO_PREDICTION}")', cell_format, value)
        is_far = f'IF({STEPS_SHEET}!{self._format_operand(graph.flag, 0)}=1,"This sample is {OUT_OF_DOMAIN_FLAG}.","")'
        warning = f'=IF(SUMPRODUCT(LEN({notes}))>0,"See the notes below: this prediction may not hold.",{is_far})'
        sheet.write_formula(3, 2, warning, self.workbook.add_format({"font_color": "#C00000", "indent": 1}), "")
        sheet.write(3 + len(results), 0, f"The sheet {MODEL_SHEET} gives the error to expect.")

    def _write_inputs(self) -> None:
        sheet, model = self.predict_sheet, self.graph.model
        input_style = {"bg_color": "#FFF2CC", "border": 1, "align": "right"}
        # Categories need the text format, or Excel would convert the level 01 to 1, and 1-2 to a date.
        number_format = self.workbook.add_format(input_style)
        text_format = self.workbook.add_format(input_style | {"num_format": "@"})
        note_format = self.workbook.add_format({"font_color": "#C00000", "indent": 1})
        sheet.set_column(0, 0, min(60, max(22, *(len(column.label) + 2 for column in self.schema.inputs))))
        sheet.set_column(1, 3, 16)
        sheet.set_column(4, 4, 28)
        sheet.write(self.first_input_row - 1, 0, "Input", self.bold)
        header_format = self.workbook.add_format({"bold": True, "align": "right"})
        sheet.write_row(self.first_input_row - 1, 1, ["Value", "Lowest trained", "Highest trained"], header_format)
        for index, column in enumerate(self.schema.inputs):
            row, value = self.first_input_row + index, self.example[0, index]
            cell, low, high = (f"{letter}{row + 1}" for letter in "BCD")
            sheet.write(row, 0, column.label)
            blank_note = "" if len(column.levels) == 1 else "missing"  # in a checkbox column, blank means false
            if column.levels:
                sheet.write(row, 1, column.levels[int(value)], text_format)
                table_row = self.level_tables[index][0]
                levels = f"={MODEL_SHEET}!{xl_range_abs(table_row, 1, table_row, len(column.levels))}"
                sheet.data_validation(row, 1, row, 1, {"validate": "list", "source": levels, "show_error": False})
                code = self._format_level_code(index)
                note = f'IF({code}={UNKNOWN},"unknown category",IF({code}={MISSING},"{blank_note}",""))'
            else:
                sheet.write(row, 1, _nan_to_none(value), number_format)
                sheet.write_row(row, 2, [_nan_to_none(model.input_min[index]), _nan_to_none(model.input_max[index])])
                note = f'IF(OR(N({cell})<{low},N({cell})>{high}),"outside the training range","")'
                note = '""' if column.is_differenced else note
                note = f'IF({_format_is_number(cell)},{note},"not a number")'
            sheet.write_formula(row, 4, f'=IF(TRIM({cell}&"")="","{blank_note}",{note})', note_format, "")


def _choose_number_format(value: Any, is_probability: bool) -> str:
    """Return an Excel number format that shows `value` to four significant digits, or a probability in percent."""
    if is_probability:
        return "0.0%"
    decimals = max(0, 3 - int(np.floor(np.log10(abs(value) or 1.0))))
    return "0.000E+00" if decimals > MAX_DECIMALS else f"{0:.{decimals}f}"


def _format_is_number(cell: str) -> str:
    """Return an Excel expression that is true if `cell` holds a number or a boolean."""
    return f"OR(ISNUMBER({cell}),ISLOGICAL({cell}))"


def _nan_to_none(value: Array) -> float | None:
    return None if np.isnan(value) else float(value)
