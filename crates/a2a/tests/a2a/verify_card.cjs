// Prints what the installed @a2a-js/sdk makes of each signed card in the first argument.
(async () => {
  const { verifyAgentCardSignature } = await import("@a2a-js/sdk");
  console.debug = () => {};
  for (const { card, jwks } of JSON.parse(process.argv[1])) {
    const verdict = verifyAgentCardSignature(async () => jwks.keys[0])(card);
    console.log(await verdict.then(() => "accepted", () => "refused"));
  }
})();
