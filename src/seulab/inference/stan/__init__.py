"""CmdStan's NUTS, the reference sampler."""
