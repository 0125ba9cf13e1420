"""Side-by-side measurements of svmcli and its peers."""
