"""The vault: secrets, keys, tokens and the record of each bind."""
