"""Our AlgorithmConfig, Algorithm and EnvRunner, which a user of RLlib handles as they would PPO's."""
