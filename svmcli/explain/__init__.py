"""`svmcli explain`: one machine's primal and dual, solved independently and compared."""
