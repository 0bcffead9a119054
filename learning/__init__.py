"""Models, data, trainers and federated algorithms. Nothing here knows of MQTT or roads."""
