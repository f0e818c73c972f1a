"""A linear system with quadratic costs, and its exact optimum and psi."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

# A damped point mass in the plane: two positions, two velocities and two forces.
_TRANSITION = np.kron([[1, 0.2], [0, 0.9]], np.eye(2))
_CONTROL = np.kron([[0.02], [0.2]], np.eye(2))
# The cumulants charge for each position, for speed and for force. Each charges a little for force
# too, so that every task's optimal forces are within the bounds.
_STATE_COSTS = [np.diag(each) for each in ([1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0])]
_ACTION_COSTS = [share * np.eye(2) for share in (0.05, 0.05, 0.05, 0.5)]
_ROUNDING = 0.01  # a singular cost that is typed with few digits comes out slightly negative


class LinearQuadratic(gym.Env[np.ndarray, np.ndarray]):
    """x' = A x + B u, and cumulant k is -(x Q_k x + u R_k u). x begins uniform within +-1."""

    def __init__(
        self,
        transition: ArrayLike = _TRANSITION,
        control: ArrayLike = _CONTROL,
        state_costs: ArrayLike = _STATE_COSTS,
        action_costs: ArrayLike = _ACTION_COSTS,
        bound: float = 6.0,
    ) -> None:
        matrices = transition, control, state_costs, action_costs
        self.a, self.b, q, r = (np.array(each, np.float64) for each in matrices)
        if self.b.ndim != 2:
            raise ValueError("control must be a matrix, with a row for each entry of the state")
        (n, m), d = self.b.shape, len(q)
        if (self.a.shape, q.shape, r.shape) != ((n, n), (d, n, n), (d, m, m)):
            raise ValueError(
                f"with a control of shape {(n, m)}, transition must be {(n, n)}, state_costs "
                f"{(d, n, n)} and action_costs {(d, m, m)}"
            )
        self.q, self.r, self.bound = (q + q.mT) / 2, (r + r.mT) / 2, bound
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (n,), np.float64)
        self.action_space = gym.spaces.Box(-bound, bound, (m,), np.float32)
        self.reward_space = gym.spaces.Box(-np.inf, 0, (d,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._x = self.np_random.uniform(-1, 1, len(self.a))
        return self._x.copy(), {}

    def step(self, action: np.ndarray) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        x, u = self._x, np.clip(action, -self.bound, self.bound).astype(np.float64)
        self._x = self.a @ x + self.b @ u
        return self._x.copy(), -(self.q @ x @ x + self.r @ u @ u), False, False, {}


class Regulator:
    """The exact solution for one task, with no bound on the actions. States are rows."""

    def __init__(self, env: LinearQuadratic, task: np.ndarray, gamma: float) -> None:
        self._env, self._gamma = env, gamma
        self._q, self._r = np.tensordot(task, env.q, 1), np.tensordot(task, env.r, 1)

    def optimum(self, starts: np.ndarray, horizon: int) -> float:
        """The mean best return, by the Riccati recursion. NaN if the bounds would lower it."""
        a, b, cost, gains = self._env.a, self._env.b, np.zeros_like(self._q), []
        if np.linalg.eigvalsh(self._q)[0] < -_ROUNDING * np.abs(self._q).max():
            return np.nan
        for _ in range(horizon):
            if np.linalg.eigvalsh(self._r + self._gamma * b.T @ cost @ b)[0] <= 0:
                return np.nan
            gains.append(gain := self._gain(cost))
            cost = self._q + self._gamma * a.T @ cost @ (a - b @ gain)
        x = starts
        for gain in reversed(gains):
            if np.abs(x @ gain.T).max() > self._env.bound:
                return np.nan
            x = x @ (a - b @ gain).T
        return -float(_forms(cost[None], starts).mean())

    def visited(self, starts: np.ndarray, steps: int) -> np.ndarray:
        """The states of the optimal policy's first steps."""
        loop = self._env.a - self._env.b @ self._steady_gain()
        return np.vstack([starts @ np.linalg.matrix_power(loop, t).T for t in range(steps)])

    def psi(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        """Of the optimal policy with no time limit, by a Lyapunov equation for each cumulant."""
        env, gain = self._env, self._steady_gain()
        loop = np.sqrt(self._gamma) * (env.a - env.b @ gain)
        sums = np.array(
            [linalg.solve_discrete_lyapunov(loop.T, c) for c in env.q + gain.T @ env.r @ gain]
        )
        later = _forms(sums, x @ env.a.T + u @ env.b.T)
        return -(_forms(env.q, x) + _forms(env.r, u) + self._gamma * later)

    def _steady_gain(self) -> np.ndarray:
        a, b = (np.sqrt(self._gamma) * each for each in (self._env.a, self._env.b))
        return self._gain(linalg.solve_discrete_are(a, b, self._q, self._r))

    def _gain(self, cost: np.ndarray) -> np.ndarray:
        """K, where u = -K x is best if the next state costs x' `cost` x'."""
        pull = self._gamma * self._env.b.T @ cost
        return np.linalg.solve(self._r + pull @ self._env.b, pull @ self._env.a)


def _forms(matrices: np.ndarray, x: np.ndarray) -> np.ndarray:
    """x M_k x. matrices: [d, n, n], x: [rows, n] -> [rows, d]"""
    return np.einsum("ri,kij,rj->rk", x, matrices, x)
