"""Growing graphs and subgraphs from the recipes."""
