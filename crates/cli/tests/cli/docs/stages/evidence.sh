with_a_trail
swap=([f674839c]=$trail [36efd6]=$hop)
hopseal checkpoint --tenant acme >acme.checkpoint
# prints: integrity:  ok
# prints: are unchanged among its first
