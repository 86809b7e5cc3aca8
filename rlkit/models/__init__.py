"""Networks, action distributions and the ways to run them."""
