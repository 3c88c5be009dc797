"""What Python, NumPy and the other libraries do, as rules for the stager. Importing this package fills the table.

Rules that say which values they are for come first. Among those, and among the rest, the first that gives a value wins:
by the order of the modules below, and within a module from top to bottom. The same order holds for `ADOPTERS`.
"""

from speedwell.compiler.stage.rules import load_rules

ORDER = {
    "core": """callbacks ufuncs arithmetic maths prelude sequences arrays sum_order elementwise indexing dtypes_by_data
        library_trials
        library_results library_calls library_objects""",
    "python": """builtin_sum lists deques number_helpers ordering records settings objects user_contents user_columns
        user_lists hashed instances iterators strings formatting output user_records comparisons mixed enumerations
        text_as_data""",
    "random": "generators choices",
    "numpy": """creation inner_loop_calls array_helpers folds joining shaping reductions products small_matrices
        vectorize_and_windows spellings matrices unusual_inputs""",
    "scipy": "integrals lapack per_item_calls roots special stats",
    "pandas": "columns rows series selections times",
}

load_rules(__name__, [f"{folder}.{module}" for folder, modules in ORDER.items() for module in modules.split()])
