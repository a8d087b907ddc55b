"""The averaged ODE of a recursion, and the roots and relaxation times that follow from it."""
