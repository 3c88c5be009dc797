"""Numbers in heap kernels, over every pair of awkward values."""

from heaps import table_of

test_numbers = table_of("""
import statistics
from fractions import Fraction

INTS = [0, 1, -1, 2, -3, 7, True, False, 255, 2**31, 2**53 + 1, -(2**53) - 1, 2**62, 2**63 - 1, -(2**63), 2**63, 10**30]
FLOATS = [0.0, -0.0, 0.5, -1.5, 2.5, 0.1, 1e-320, 2.0**53, 2.0**63, -(2.0**63), 1e308, math.inf, -math.inf, math.nan]
REALS = INTS + FLOATS
SMALL = [0, 1, 2, 3, -1, -2, 31, 62, 63, 64, 70, True]

def over(function, lefts, rights):
    results = []
    for left in lefts:
        for right in rights:
            try:
                results.append(function(left, right))
            except ZeroDivisionError:
                results.append("zero")
            except OverflowError:
                results.append("overflow")
            except ValueError:
                results.append("value")
    return results

def each(function, numbers):
    return over(lambda number, _: function(number), numbers, [0])

def case_sums_and_products():
    return over(lambda a, b: (a + b, a - b, a * b), REALS, REALS)
def case_true_division():
    return over(lambda a, b: a / b, REALS, REALS)
def case_floored_division():
    return over(lambda a, b: (a // b, a % b, divmod(a, b)), REALS, REALS)
def case_powers():
    return over(lambda a, b: a**b, REALS, [*SMALL, 0.5, 2.0, 3.0, -0.5]), over(pow, FLOATS, FLOATS), pow(7, -1, 10)
def case_shifts():
    return over(lambda a, b: (a << b, a >> b), INTS, SMALL)
def case_bits():
    return over(lambda a, b: (a & b, a | b, a ^ b), INTS, INTS), [(~a, a.bit_length()) for a in INTS if a is not True]
def case_comparisons():
    return over(lambda a, b: (a < b, a <= b, a == b, a != b, a > b, a >= b), REALS, REALS)
def case_extremes_keep_the_first():
    return over(lambda a, b: (min(a, b), max(a, b), min([a, b]), max(x for x in (a, b))), REALS, REALS)
def case_signs():
    return [(-a, +a, abs(a), not a, bool(a)) for a in REALS]
def case_conversions():
    return [each(function, REALS) for function in (int, float, round, math.floor, math.ceil, math.trunc)]
def case_rounding_to_digits():
    numbers = [2.675, 0.125, -0.375, 1e15 + 0.5, 0.285, 1234.5, -0.001, 5e-324, *REALS]
    return over(round, numbers, [0, 1, 2, 15, 16, 400, -1, None])
def case_parsed():
    texts = ["12", "-7", " 3 ", "1_0", "", "0x1f", "9" * 18, "9" * 19, "1e3", "007", "nan"]
    return each(int, texts), each(float, texts), over(int, ["10", "12", "1" * 62, "1" * 64, "z"], [2, 3, 16, 36, 0])
def case_functions_of_one_number():
    functions = math.sqrt, math.log, math.exp, math.sin, math.acos, math.tanh, math.isfinite, math.fabs, math.radians
    return [each(function, REALS) for function in functions]
def case_functions_of_two_numbers():
    return [over(function, REALS, REALS) for function in (math.atan2, math.pow, math.hypot, math.log, math.copysign)]
def case_logarithms_of_ints_that_no_float_holds():
    return [each(function, [10**400, 2**63, 8, 0]) for function in (math.log10, math.log2, math.log)]
def case_whole_number_functions():
    return over(math.gcd, INTS, INTS), each(math.isqrt, INTS), math.factorial(25), math.comb(50, 20)
def case_sums_round_as_python_does():
    return sum([0.1] * 10), sum(x for x in [1e100, 1.0, -1e100]), sum([2**63 - 1, 1, 0.5]), sum([True]), sum([], -0.0)
def case_fractions_and_complex_numbers():
    return Fraction(1, 3) + 2, Fraction(1, 2) == 0.5, (1 + 2j) * 1j, abs(3 + 4j), (2j).imag
def case_infinity_in_a_constant_tuple():
    return (float("inf"), None), (float("-inf"), 1e999, -0.0)
def case_ranges():
    cuts = [range(9)[a:b:c] for a, b, c in ((2, 5, None), (5, 2, None), (None, None, -2))]
    return over(lambda a, b: list(range(a, 5, b)), SMALL[:6], SMALL), cuts, 4 in range(9, 0, -5), range(5)[-1]
def case_a_handler_for_a_subclass_of_an_error():
    "Python raises an error here"
    try:
        return statistics.mean([])
    except statistics.StatisticsError:
        return "no data"
    except ValueError:
        return "something else"
def case_a_type_error():
    "Python raises an error here"
    return 1 + None
def case_identity_of_large_ints():
    "`is` compares"
    return INTS[9] is 2 ** SMALL[6]
""")
