"""Other people's forecasters, behind the contract."""
