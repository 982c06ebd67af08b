"""Sparse Jacobians and Hessians: record the program, find its pattern, colour that, and take one pass a colour."""
