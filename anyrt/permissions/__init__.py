"""What a confined run may do: what its calls need, what is granted, and how people are asked.

`runs/chain/permits.py` applies this to each call.
"""
