"""Writes src/codegen/elementwise/coefficients.c to standard output. Needs mpmath.

Each polynomial is a weighted least-squares fit at Chebyshev nodes, which is close to minimax, of the lowest
degree whose error in the final result is within a budget.
tests/unit/elementwise_test.c measures the whole functions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp

mp.mp.dps = 80
Real = Any  # an mpmath number
Curve = Callable[[Real], Real]
NODES = 120


@dataclass
class Fit:
    name: str
    meaning: str
    low: Real
    high: Real
    target: Curve
    weight: Curve  # the relative error of the result, for a unit error of the polynomial
    budget: float = 0.5  # in units of the type's rounding error


def fits(bits: int) -> list[Fit]:
    sqrt, half_ln2 = mp.sqrt, mp.log(2) / 2 + 0.001
    angle = (mp.pi / 4 + 0.01) ** 2
    fraction = (3 - 2 * sqrt(2)) ** 2 + 0.0001
    erf_end = 4 if bits == 24 else 6

    def odd(name: str, meaning: str, high: Real, f: Curve) -> Fit:
        return Fit(
            name,
            meaning,
            0,
            high,
            lambda z: (f(sqrt(z)) / sqrt(z) - 1) / z,
            lambda z: z * sqrt(z) / f(sqrt(z)),
        )

    return [
        Fit("exp2", "2^r = 1 + r P(r)", -0.5, 0.5, lambda r: (2**r - 1) / r, lambda r: r / 2**r, 2),
        Fit(
            "expm1",
            "e^r - 1 = r + r^2 P(r)",
            -half_ln2,
            half_ln2,
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / mp.expm1(r),
        ),
        odd("tanh", "tanh x = x + x^3 P(x^2)", mp.mpf(0.625) ** 2, mp.tanh),
        Fit(
            "log1p",
            "log(1 + f) = f + f^2 P(f)",
            sqrt(0.5) - 1,
            sqrt(2) - 1,
            lambda f: (mp.log1p(f) - f) / f**2,
            lambda f: f**2 / mp.log1p(f),
            0.7,
        ),
        Fit(
            "atanh",
            "2 atanh s = 2 s + s^3 (2 / 3 + s^2 P(s^2))",
            0,
            fraction,
            lambda z: ((2 * mp.atanh(sqrt(z)) / sqrt(z) - 2) / z - mp.mpf(2) / 3) / z,
            lambda z: z * z / 2,
            2**-11,
        ),
        odd("sin", "sin r = r + r^3 P(r^2)", angle, mp.sin),
        Fit(
            "cos",
            "cos r = 1 + r^2 P(r^2)",
            0,
            angle,
            lambda z: (mp.cos(sqrt(z)) - 1) / z,
            lambda z: z / mp.cos(sqrt(z)),
        ),
        odd("atan", "atan t = t + t^3 P(t^2)", 1, mp.atan),
        Fit(
            "erf",
            "erf x = x + x P(x^2)",
            0,
            1,
            lambda z: mp.erf(sqrt(z)) / sqrt(z) - 1,
            lambda z: sqrt(z) / mp.erf(sqrt(z)),
        ),
        Fit(
            "erfc",
            "1 - erf(1 + u) = 2^P(u)",
            0,
            erf_end - 1,
            lambda u: mp.log(mp.erfc(1 + u), 2),
            lambda u: max(mp.erfc(1 + u), mp.mpf(2) ** (6 - bits)),
        ),
    ]


def erf_piece(piece: int) -> list[Real]:
    """Only the first has no constant term, so that it stays accurate near 0."""
    start = mp.mpf(piece) / 2
    if piece:
        return solve(
            Fit("erf", "", 0, 0.5, lambda u: mp.erf(start + u), lambda u: 1 / mp.erf(start + u), 2), 24, 7
        )
    return [0, *solve(Fit("erf", "", 0, 0.5, lambda u: mp.erf(u) / u, lambda u: u / mp.erf(u), 2), 24, 6)]


def solve(fit: Fit, bits: int, least_count: int = 2) -> list[Real]:
    middle, radius = (mp.mpf(fit.high) + fit.low) / 2, (mp.mpf(fit.high) - fit.low) / 2
    nodes = [middle + radius * mp.cos(mp.pi * (i + 0.5) / NODES) for i in range(NODES)]
    weights = [abs(fit.weight(x)) for x in nodes]
    wanted = mp.matrix([fit.target(x) * w for x, w in zip(nodes, weights, strict=True)])
    for count in range(least_count, 30):
        rows = mp.matrix([[w * x**k for k in range(count)] for x, w in zip(nodes, weights, strict=True)])
        coefficients = mp.lu_solve(rows.T * rows, rows.T * wanted)
        if mp.norm(rows * coefficients - wanted, mp.inf) < fit.budget * mp.mpf(2) ** -bits:
            return list(coefficients)
    raise ArithmeticError(f"no polynomial fits {fit.name}")


def literals(coefficients: list[Real], digits: int) -> str:
    return f"{len(coefficients)}, {{{', '.join(f'{float(c):.{digits}g}' for c in coefficients)}}}"


def main() -> None:
    print("// Written by tools/fit_polynomials.py. Lowest powers come first; f32, and then f64.")
    print('#include "codegen/elementwise/internal.h"')
    for narrow, wide in zip(fits(24), fits(53), strict=True):
        print(f"\n// {narrow.meaning}")
        pair = f"{{{literals(solve(narrow, 24), 9)}}}, {{{literals(solve(wide, 53), 17)}}}"
        print(f"const Polynomial {narrow.name}_polynomials[2] = {{{pair}}};")
    print("\n// erf(i / 2 + u) = P_i(u) in f32, for u below a half")
    pieces = ", ".join(f"{{{literals(erf_piece(piece), 9)}}}" for piece in range(8))
    print(f"const Polynomial erf_pieces[ERF_PIECES] = {{{pieces}}};")
    words = int(mp.ldexp(mp.fdiv(2, mp.pi(prec=1400), prec=1400), 19 * 64))
    print("\n// The bits of 2 / pi, after one word for its whole part.")
    listed = ", ".join(hex(words >> 64 * (19 - i) & 2**64 - 1) for i in range(20))
    print(f"const uint64_t two_over_pi_words[TWO_OVER_PI_WORDS] = {{{listed}}};")


if __name__ == "__main__":
    main()
