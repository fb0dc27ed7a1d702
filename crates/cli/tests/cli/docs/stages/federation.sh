swap=([https://audit.a.example]=http://127.0.0.1:7001 [https://audit.b.example]=http://127.0.0.1:7002)
for side in a b; do
    mkdir $side
    hopseal keygen --kid 1 --out $side/key >$side/pub
    hopseal trust add --trust $side/trust.json --agent https://$side.example --tenant acme --key $side/pub
done
hopseal sign --key a/key --agent https://a.example --tenant acme --open b=https://b.example --event '{"type": "request"}' |
    hopseal reconcile --data a/hopseal-data --trust a/trust.json -
hopseal trust apply --data b/hopseal-data --trust b/trust.json
# Each is handed the other's card.
ln -s ../b/b.peer a/
ln -s ../a/a.peer b/

before() {
    [[ $1 == *--witness* ]] || return 0
    cd ~
    ln -s a/hopseal-data .
    hopseal key >a.vkey
    hopseal key --data b/hopseal-data >b.vkey
    hopseal serve --data b/hopseal-data --listen 127.0.0.1:7002
    hopseal peer sync
}
# prints: integrity:  ok
