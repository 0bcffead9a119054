"""What each identity may read and write at a testbed's brokers. The identity is its certificate's name."""

# Topics are roadfed/RUN/HOP/RECIPIENT/SENDER. Patterns bind everyone, so a new vehicle needs no new line.
ACL = """\
pattern write roadfed/+/road/+/%u
pattern read roadfed/+/road/%u/+
pattern read roadfed/+/road/all/+

pattern write roadfed/+/backhaul/cloud/%u
pattern read roadfed/+/backhaul/%u/cloud
pattern read roadfed/+/backhaul/all/cloud

pattern write roadfed/+/control/cloud/%u
pattern read roadfed/+/control/%u/cloud
pattern read roadfed/+/control/all/cloud

user cloud
topic write roadfed/+/backhaul/+/cloud
topic read roadfed/+/backhaul/cloud/+
topic write roadfed/+/control/+/cloud
topic read roadfed/+/control/cloud/+
"""
