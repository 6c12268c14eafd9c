"""The checks, solutions and helpers of docs/lab.ipynb."""
