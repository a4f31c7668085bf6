"""The singular value decomposition of a design, by the cheapest route that is accurate.

A is `Design.X` with each row multiplied by the root of its precision weight. The routes:

    tall, well conditioned      eigenvectors of AᵀA
    tall, with exact aliases    the same, once a pass over A has shown that they are exact
    wide, well conditioned      eigenvectors of AAᵀ
    wide and sparse             the same, with a second pass over A for the small ones
    otherwise, small or wide    SVD of A with its columns equilibrated
    otherwise                   a second pass over A, whitened by the first
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from bayesreg.design.design import Design
from bayesreg.design.limits import check_size
from bayesreg.design.rows import row_blocks
from bayesreg.design.scaling import Scaling
from bayesreg.errors import InputError

EPS = float(np.finfo(float).eps)
# Eigenvalues of a cross-product lose log10 of this many digits.
SAFE_CONDITION = 1e6
# Up to this many cells, an SVD of the whole design costs milliseconds.
SMALL = 100_000


@dataclass(frozen=True, eq=False)
class Factors:
    """A·W = U, whose r + q columns are orthonormal, and orthogonal to the intercept.

    The first r directions are the principal ones of the penalised columns, once the q
    unpenalised columns are projected out. The last q span those columns.

    s: (r,) singular values, largest first.
    W: (p, r + q), or None where its penalised rows are Aᵀ·U/s².
    U: (n, r + q), or None where it is A·W.
    on_flat: (q, p) regression of each penalised column on the unpenalised ones.
    to_flat: (q, q) triangular coefficients of the unpenalised columns that give U's last q.
    accuracy: the relative error to expect in U and W.
    """

    s: np.ndarray
    W: np.ndarray | None
    U: np.ndarray | None
    on_flat: np.ndarray
    to_flat: np.ndarray
    accuracy: float


def root_weights(design: Design) -> np.ndarray:
    return np.ones(design.n) if design.weights is None else np.sqrt(design.weights)


def product(design: Design, w: np.ndarray) -> np.ndarray:
    """A·w, for (p, K) coefficients."""
    blocks = row_blocks(design.n, design.p)
    result = np.vstack([design.scaling.product(design.basis[rows], w) for rows in blocks])
    result *= root_weights(design)[:, None]
    return result


def transposed_product(design: Design, vectors: np.ndarray) -> np.ndarray:
    """Aᵀ·vectors, for (n, K) vectors."""
    weighted = vectors if design.weights is None else vectors * root_weights(design)[:, None]
    return design.scaling.transposed_product(design.basis, weighted)


def factorize(design: Design) -> Factors:
    live = ~design.scaling.constant
    if not live.any():
        none = np.zeros((0, design.p))
        return Factors(np.zeros(0), none.T, np.zeros((design.n, 0)), none, none[:, :0], EPS)
    tall = design.p < design.n - design.intercept
    if (factors := (_by_columns if tall else _by_rows)(design, live)) is not None:
        return factors
    if tall and design.n * design.p > SMALL:
        return from_root(design, _whitened_root(design, live))
    check_size(design.n, design.p)
    rows = design.scaling.apply(design.basis)
    rows *= root_weights(design)[:, None]
    return from_root(design, _drop_intercept(design, rows), keep_U=True)


def _sizes(design: Design) -> np.ndarray:
    """What to divide A's columns by before judging rank: a badly scaled basis is not deficient."""
    squares = design.moments.squares
    if design.standardize:
        return np.full(design.p, design.moments.total_weight**0.5)
    return np.sqrt(np.where(squares > 0, squares, squares.max()))


def _prepared_products(design: Design, live: np.ndarray) -> np.ndarray:
    products, factor = design.moments.products, design.scaling.factor
    assert products is not None
    products = products * np.outer(factor, factor)
    return products if live.all() else products[np.ix_(live, live)]


def _by_columns(design: Design, live: np.ndarray) -> Factors | None:
    if not design.penalized[live].all():
        return None
    values, vectors = np.linalg.eigh(_prepared_products(design, live))
    if small := np.count_nonzero(values * SAFE_CONDITION <= values[-1]):
        # In a large design, a few eigenvalues at rounding level are probably exact aliases.
        large = design.standardize and design.n * design.p > SMALL
        if (
            not large
            or small > max(4, design.p // 16)
            or values[small - 1] > 1e3 * EPS * values[-1]
        ):
            return None
    directions = np.zeros((design.p, len(values)))
    directions[live] = vectors
    s, none = np.sqrt(values[small:][::-1]), np.zeros((0, design.p))
    W, aliases = directions[:, small:][:, ::-1] / s, directions[:, :small]
    if small:
        # They are if, on the rows themselves, A·aliases has nothing outside the span of A·W.
        inside = W @ (W.T @ transposed_product(design, product(design, aliases)))
        if np.linalg.norm(product(design, aliases - inside)) > 64 * EPS * s[0]:
            return None
    return Factors(s, W, None, none, none[:, :0], EPS * values[-1] / values[small])


def _by_rows(design: Design, live: np.ndarray) -> Factors | None:
    root, flat = root_weights(design), np.flatnonzero(live & ~design.penalized)
    shrunk = replace(design.scaling, factor=design.scaling.factor * design.penalized)
    products = shrunk.row_products(design.basis)
    if design.weights is not None:
        products *= np.outer(root, root)
    products = _drop_intercept(design, _drop_intercept(design, products).T)
    top, to_flat, q = 0.0, np.zeros((0, 0)), len(flat)
    if q:
        columns = design.scaling[flat].apply(design.basis[:, flat]) * root[:, None]
        if q >= len(products) or np.linalg.cond(columns / _sizes(design)[flat]) > 1e3:
            return None
        frame, triangle = np.linalg.qr(_drop_intercept(design, columns), mode="complete")
        products, to_flat = frame.T @ products @ frame, np.linalg.inv(triangle[:q])
        top = np.trace(products[:q, :q])
    values, U = np.linalg.eigh(products[q:, q:])
    top = max(top, values[-1])
    small = np.count_nonzero(values * SAFE_CONDITION <= top)
    stays_sparse = not isinstance(design.basis, np.ndarray) and design.n * design.p > SMALL
    if small and (small == len(values) or not stays_sparse):
        return None

    s, accuracy = np.sqrt(values[small:][::-1]), EPS * top / values[small]
    U = np.hstack([frame[:, q:] @ U[:, ::-1], frame[:, :q]]) if q else U[:, ::-1]
    U = _restore_intercept(design, U)
    if small:
        unresolved = U[:, len(s) : len(values)]
        tiny, turn = _small_singular_values(design, shrunk, unresolved * root[:, None])
        error = EPS * top / s[-1]
        in_rank = tiny > 64 * error
        U = np.hstack([U[:, : len(s)], unresolved @ turn[in_rank].T, U[:, len(values) :]])
        s = np.concatenate([s, tiny[in_rank]])
        accuracy = max(accuracy, error / s[-1])
    on_flat = np.zeros((0, design.p))
    if q:
        on_flat = to_flat @ shrunk.transposed_product(design.basis, U[:, -q:] * root[:, None]).T
    return Factors(s, None, U, on_flat, to_flat, accuracy)


def _small_singular_values(
    design: Design, scaling: Scaling, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Singular values and right vectors of Xᵀ·directions, a block of X's columns at a time."""
    basis, k = design.basis.tocsc(), directions.shape[1]
    triangle = np.zeros((0, k))
    for columns in row_blocks(design.p, k, cells=max(1 << 19, 4 * k * k)):
        block = scaling[columns].transposed_product(basis[:, columns], directions)
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    return np.linalg.svd(triangle, full_matrices=False)[1:]


def _drop_intercept(design: Design, matrix: np.ndarray) -> np.ndarray:
    """`matrix` (n, k), which it overwrites, in the n − 1 directions orthogonal to the intercept.

    Removing that direction outright caps the rank, which rounding in the centring would not.
    """
    return _reflect(design, matrix)[1:] if design.intercept else matrix


def _restore_intercept(design: Design, matrix: np.ndarray) -> np.ndarray:
    return _reflect(design, np.pad(matrix, [(1, 0), (0, 0)])) if design.intercept else matrix.copy()


def _reflect(design: Design, matrix: np.ndarray) -> np.ndarray:
    """In place, by Householder's reflection of the intercept's direction onto the first axis."""
    normal = root_weights(design)
    normal[0] += np.linalg.norm(normal)
    matrix -= np.outer(normal, 2 / (normal @ normal) * (normal @ matrix))
    return matrix


def _whitened_root(design: Design, live: np.ndarray) -> np.ndarray:
    """A matrix R with RᵀR = AᵀA, as accurate as a QR factor, from two cross-products.

    The first resolves half the digits. A, whitened by it, is then well enough conditioned for
    the second to resolve the rest.
    """
    products = _prepared_products(design, live)
    norms = _sizes(design)[live]
    values, vectors = np.linalg.eigh(products / np.outer(norms, norms))
    lengths = np.sqrt(np.maximum(values, 16 * EPS * values[-1]))
    root = np.zeros((len(values), design.p))
    root[:, live] = lengths[:, None] * vectors.T * norms
    if values[0] * SAFE_CONDITION**0.5 > values[-1]:
        return root
    whiten = np.zeros((design.p, len(values)))
    whiten[live] = vectors / lengths / norms[:, None]
    second, weights = np.zeros_like(products), root_weights(design)
    for rows in row_blocks(design.n, design.p, cells=max(1 << 17, 4 * design.p**2)):
        block = design.scaling.product(design.basis[rows], whiten)
        block *= weights[rows, None]
        second += block.T @ block
    values, vectors = np.linalg.eigh(second)
    return np.sqrt(np.maximum(values, 0))[:, None] * vectors.T @ root


def from_root(design: Design, root: np.ndarray, *, keep_U: bool = False) -> Factors:
    """The factors from any (k, p) matrix with rootᵀ·root = AᵀA.

    With `keep_U`, `root` is A itself after `_drop_intercept`.
    """
    scaling = design.scaling
    live = np.flatnonzero(~scaling.constant)
    flat = ~design.penalized[live]
    norms = _sizes(design)[live]
    left, values, right = _thin_svd(root[:, live] / norms)
    # Each column is known only to the rounding of its own entries, offset included.
    offsets = np.abs(scaling.mean[live]) * design.moments.total_weight**0.5
    rounding = EPS * np.sqrt(right**2 @ (offsets / norms) ** 2)
    in_rank = values > 4 * rounding + 64 * EPS * values[0]
    accuracy = EPS * values[0] / values[in_rank][-1]
    reduced = values[in_rank, None] * right[in_rank] * norms

    q = int(flat.sum())
    on_flat, to_flat = np.zeros((q, design.p)), np.zeros((0, 0))
    frame = np.eye(len(reduced))
    if q:
        _refuse_aliased(design, live[flat], reduced[:, flat] / norms[flat], accuracy)
        frame, triangle = np.linalg.qr(reduced[:, flat], mode="complete")
        to_flat = np.linalg.inv(triangle[:q])
        reduced = frame.T @ reduced[:, ~flat]
        on_flat[:, live[~flat]] = to_flat @ reduced[:q]
    if design.standardize and not q:
        inner, s, V = frame, values[in_rank] * norms[0], right[in_rank].T
    else:
        inner, s, V = _graded_svd(reduced[q:], norms[~flat])

    r = len(s)
    W = np.zeros((design.p, r + q))
    W[live[~flat], :r] = V / s
    W[live[flat]] = np.hstack([-on_flat @ W[:, :r], to_flat])
    if not keep_U:
        return Factors(s, W, None, on_flat, to_flat, accuracy)
    U = left[:, in_rank] @ np.hstack([frame[:, q:] @ inner, frame[:, :q]])
    return Factors(s, W, _restore_intercept(design, U), on_flat, to_flat, accuracy)


def _thin_svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """LAPACK is about twice as fast on the tall orientation."""
    if matrix.shape[0] >= matrix.shape[1]:
        return np.linalg.svd(matrix, full_matrices=False)
    right, values, left = np.linalg.svd(matrix.T, full_matrices=False)
    return left.T, values, right.T


def _graded_svd(matrix: np.ndarray, norms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U, s and V of a matrix of full row rank whose columns' sizes are about `norms`."""
    if not len(matrix):
        return np.zeros((0, 0)), np.zeros(0), matrix.T
    if norms.max() < 1e3 * norms.min():
        left, s, right = _thin_svd(matrix)
        return left, s, right.T
    # An ordinary SVD would lose the small columns in the rounding of the large ones.
    values, V, left, work, _, _ = lapack.dgejsv(matrix.T, joba=2, jobr=0, jobp=1)
    return left, values * (work[0] / work[1]), V


def _refuse_aliased(design: Design, columns: np.ndarray, unit: np.ndarray, accuracy: float) -> None:
    _, values, right = np.linalg.svd(unit)
    null = right[np.count_nonzero(values > 0.5 * EPS / accuracy) :]
    if len(null):
        names = [design.features[j] for j in columns[np.linalg.norm(null, axis=0) > 1e-6]]
        raise InputError(
            f"The unpenalised columns {', '.join(names)} repeat one another, so the data cannot "
            "tell their weights apart. Remove one of them, or let it be penalised."
        )
