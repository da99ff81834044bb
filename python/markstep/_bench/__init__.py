"""`markstep bench`: times a training step on markstep and on PyTorch's own engines, the baselines.

Each engine lives in a process of its own. In a shared one, each would be slowed by the others'
OpenMP teams and by what they leave in the allocator, and eager would run in a PyTorch that
markstep had changed. The processes take short turns, so that a change in the machine's load or
clock speed falls on all of them alike.
"""
