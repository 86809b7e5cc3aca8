"""One module per value of `command=`."""
