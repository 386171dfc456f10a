"""Hamiltonian Monte Carlo on batches of chains, in one compiled program."""
