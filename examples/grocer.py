import gymnasium as gym
import numpy as np

SHELF, PRICE = 24, 3.0  # the most crates in stock, and what a crate sells for
ORDERS = [0, 2, 4, 7, 10, 14]  # crates
DEMAND = [2, 2, 3, 3, 5, 7, 1]  # the mean number of crates that are asked for, from Monday on
COSTS = [1.0, 1.6, 2.4]  # of a crate, when the market is cheap, usual and dear


class Grocer(gym.Env):
    observation_space = gym.spaces.MultiDiscrete([SHELF + 1, 7, 3])  # stock, weekday and market
    action_space = gym.spaces.Discrete(len(ORDERS))

    def __init__(self, demand=1.0, spoilage=0.15):
        self.demand, self.spoilage = demand, spoilage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day, self.market = 0, *self.np_random.integers([7, 3])
        return np.array([self.stock, self.day, self.market]), {}

    def step(self, action):
        rng, bought = self.np_random, min(ORDERS[action], SHELF - self.stock)
        sold = min(self.stock, rng.poisson(self.demand * DEMAND[self.day]))
        spoiled = rng.binomial(self.stock - sold, self.spoilage)
        profit = PRICE * sold - COSTS[self.market] * bought
        self.stock += bought - sold - spoiled  # an order arrives in the evening
        self.day = (self.day + 1) % 7
        if rng.random() < 0.3:
            self.market = rng.integers(3)
        cumulants = np.array([profit, -spoiled, -int(action > 0)], float)
        return np.array([self.stock, self.day, self.market]), cumulants, False, False, {}


gym.register("Grocer-v0", Grocer, max_episode_steps=56, disable_env_checker=True)
