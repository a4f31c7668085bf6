"""`Predictor`: the coefficients of one linear predictor, and the columns that they multiply."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.blocks import Block, Values
from bayesreg.design.design import Design
from bayesreg.design.rows import Rows
from bayesreg.design.terms.groups import GroupBlock
from bayesreg.priors import Prior


@dataclass(frozen=True, eq=False)
class ModelMatrix:
    """Dense columns, followed by the sparse ones of any group terms."""

    dense: np.ndarray
    sparse: Any = None

    def __getitem__(self, rows: slice | np.ndarray) -> ModelMatrix:
        return ModelMatrix(self.dense[rows], None if self.sparse is None else self.sparse[rows])

    def __matmul__(self, theta: np.ndarray) -> np.ndarray:
        k = self.dense.shape[1]
        product = self.dense @ theta[:k]
        if self.sparse is not None:
            product += self.sparse @ theta[k:]
        return product

    @property
    def squares(self) -> np.ndarray:
        """Each column's sum of squares."""
        rest = [] if self.sparse is None else (self.sparse**2).sum(axis=0)
        return np.append(np.einsum("ij,ij->j", self.dense, self.dense), rest)

    def transposed(self, vector: np.ndarray) -> np.ndarray:
        """matrixᵀ·vector."""
        rest = [] if self.sparse is None else [self.sparse.T @ vector]
        return np.concatenate([self.dense.T @ vector, *rest])


@dataclass(frozen=True, eq=False)
class Predictor:
    """The coefficients θ are those that are not shrunk, then those of `blocks`, then of `groups`.

    The first are the intercept, the `free` columns, and each smooth's straight lines. `free` and
    `shrunk` are positions in `Design.X`; a constant column is in neither. `center` and `spread` are
    a rough mean and SD of the predictor.
    """

    design: Design
    prior: Prior
    spread: float
    intercept: bool
    center: float = 0.0

    @cached_property
    def shrunk(self) -> np.ndarray:
        return np.flatnonzero(self.design.shrinkable & self.prior.shrinks)

    @cached_property
    def free(self) -> np.ndarray:
        return np.setdiff1d(np.flatnonzero(~self.design.scaling.constant), self.shrunk)

    @cached_property
    def plain(self) -> Block | None:
        """The block of the shrunk columns."""
        return self.prior.block(self.design, self.spread) if len(self.shrunk) else None

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        smooths = (term.block(self.prior.term_sd, self.spread) for term in self.design.smooths)
        return (*filter(None, [self.plain]), *smooths)

    @cached_property
    def groups(self) -> tuple[GroupBlock, ...]:
        return tuple(term.block(self.prior.term_sd, self.spread) for term in self.design.groups)

    @cached_property
    def n_flat(self) -> int:
        return self.intercept + len(self.free) + sum(it.n_flat for it in self.design.smooths)

    @cached_property
    def places(self) -> dict[Block, slice]:
        """Where each block's coefficients are in θ."""
        blocks = (*self.blocks, *self.groups)
        ends = np.cumsum([self.n_flat, *(block.size for block in blocks)]).tolist()
        return dict(zip(blocks, map(slice, ends[:-1], ends[1:], strict=True), strict=True))

    @cached_property
    def n_dense(self) -> int:
        return self.n_flat + sum(block.size for block in self.blocks)

    @cached_property
    def size(self) -> int:
        return self.n_dense + sum(block.size for block in self.groups)

    @cached_property
    def positions(self) -> dict[str, np.ndarray]:
        """For each variable, where its entries are in θ. The weight of a constant column is −1."""
        design, first = self.design, int(self.intercept)
        own = {block.name: np.arange(at.start, at.stop) for block, at in self.places.items()}
        found = {"intercept_std": np.array(0)} if first else {}
        if design.p:
            found[f"{design.prefix}w_std"] = w = np.full(design.p, -1)
            w[self.free] = first + np.arange(len(self.free))
            w[self.shrunk] = self.n_flat + np.arange(len(self.shrunk))
        first += len(self.free)
        for term in design.smooths:
            found[term.variable] = np.append(first + np.arange(term.n_flat), own[term.name])
            first += term.n_flat
        return found | {it.variable: own[it.name].reshape(it.shape) for it in design.groups}

    def alias_message(self, position: int) -> str:
        """The refusal of an unshrunk coefficient whose column the earlier ones span."""
        names = ["Intercept"] if self.intercept else []
        names += [self.design.features[j] for j in self.free]
        names += [term.name for term in self.design.smooths for _ in range(term.n_flat)]
        return (
            f"The data cannot tell {names[position]!r} from the unpenalised terms before it. "
            "Drop it, or shrink it with priors.Ridge()."
        )

    @property
    def stand_in(self) -> tuple[np.ndarray, np.ndarray]:
        """Means and SDs of the Normals that prior draws take for the unshrunk coefficients."""
        center, sd = np.zeros(self.n_flat), np.full(self.n_flat, self.spread)
        first = int(self.intercept)
        moments, factor = self.design.moments, self.design.scaling.factor[self.free]
        sizes = np.sqrt(moments.squares[self.free] / moments.total_weight) * factor
        sd[first : first + len(self.free)] /= sizes
        if first:
            own = self.prior.intercept
            center[0], sd[0] = (own.mu, own.sigma) if own else (self.center, self.spread)
        return center, sd

    def unpack(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        """The variables, from θ along the last axis. A group term's is a view, as it is large."""
        found = {}
        for name, at in self.positions.items():
            shape = theta.shape[:-1] + at.shape
            if at.ndim == 2:
                found[name] = theta[..., as_slice(at.ravel())].reshape(shape)
            else:
                found[name] = theta.take(at, axis=-1) if self.size else np.zeros(shape)
            if (at < 0).any():
                found[name] *= at >= 0
        return found

    def pack(self, variables: Values, shape: tuple[int, ...] = ()) -> np.ndarray:
        """The inverse of `unpack`, for variables with leading axes of this shape."""
        theta = np.empty((*shape, self.size + 1))
        for name, at in self.positions.items():
            theta[..., at] = variables[name]
        return theta[..., :-1]

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        """The reported coefficients, (len(coef_names), ...), from θ along the last axis."""
        return self.design.reported(self.unpack(theta), theta.shape[:-1])

    def prior_sd(self, values: Values) -> np.ndarray:
        """Of the coefficients in `blocks`, along a last axis of length 1 if they share one."""
        sds = [block.sd(values) for block in self.blocks]
        if len(sds) < 2:
            return sds[0] if sds else np.ones(1)
        shape = np.broadcast_shapes(*(sd.shape[:-1] for sd in sds))
        pairs = zip(sds, self.blocks, strict=True)
        return np.concatenate([np.broadcast_to(sd, (*shape, it.size)) for sd, it in pairs], axis=-1)

    def matrix(self, rows: Rows) -> ModelMatrix:
        design, at = self.design, self.positions
        dense = np.ones((len(rows), self.n_dense))
        if design.p:
            own = at[f"{design.prefix}w_std"]
            X = design.scaling.apply(rows.basis)
            dense[:, as_slice(own[own >= 0])] = X if own.min() >= 0 else X[:, own >= 0]
        for term in design.smooths:
            columns, own = rows.terms[term.name].values, at[term.variable]
            dense[:, as_slice(own[: term.n_flat])] = columns[:, : term.n_flat]
            dense[:, as_slice(own[term.n_flat :])] = columns[:, term.n_flat :]
        if not design.groups:
            return ModelMatrix(dense)
        from scipy import sparse

        parts = [term.matrix(rows.terms[term.name]) for term in design.groups]
        return ModelMatrix(dense, sparse.hstack(parts, format="csr"))


def as_slice(positions: np.ndarray) -> slice | np.ndarray:
    """A run as a slice, to which NumPy assigns many times faster."""
    run = len(positions) and (np.diff(positions) == 1).all()
    return slice(positions[0], positions[-1] + 1) if run else positions
