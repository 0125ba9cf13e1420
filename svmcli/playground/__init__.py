"""`svmcli playground`: a local page on which every change to the points or the machine is solved."""
