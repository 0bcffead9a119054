"""What nodes say to each other and how it travels. Nothing here knows of models or roads."""
