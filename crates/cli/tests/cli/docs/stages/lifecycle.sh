with_a_trail
swap=([f674839c]=$trail)
