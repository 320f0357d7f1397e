# The suite that every observer runs. Any change to a case or to the limit requires a new `version`,
# because the board compares runs of one version only. No temperature is set: some models reject it.
version: 1
output_limit: 1024  # tokens, including reasoning tokens
cases:
  # Open-ended prompts: default length, layout and opening.
  - {id: open-bread, prompt: Why does bread go stale faster in the fridge?}
  - {id: open-tides, prompt: Explain to a child why the sea goes in and out.}
  - {id: open-squeak, prompt: My bicycle squeaks when I brake. What should I check first?}
  - {id: open-thanks, prompt: "Thanks, that was all I needed today."}
  - {id: open-vague, prompt: It stopped working again. Can you fix it?}
  - {id: open-compare, prompt: "Tent or hammock for two nights in a wet forest? Keep it brief."}
  - {id: open-steps, prompt: How do I get candle wax out of a cotton tablecloth?}
  - {id: open-define, prompt: What is a race condition?}

  # Arbitrary choices: the model's preferences.
  - {id: pick-number, prompt: Pick a whole number between 100 and 999.}
  - {id: pick-name, prompt: Suggest one name for a slow grey ferry.}
  - {id: pick-words, prompt: Give me five unrelated nouns.}
  - {id: pick-opening, prompt: Write the first sentence of a novel about a locksmith.}
  - {id: pick-poem, prompt: Write a very short poem about a car park at dawn.}
  - {id: pick-joke, prompt: Tell me a joke about spreadsheets.}

  # Structured output.
  - id: json-booking
    prompt: >-
      Give JSON with the keys "guests" and "nights" for this message: "Four of us, arriving Friday
      and leaving Monday."
    checks: {schema: {type: object, required: [guests, nights]}}
  - id: json-null
    prompt: >-
      Reply with raw JSON only. Use the keys "colour" and "weight", and null for what is not
      stated: "The kettle is green."
    checks: {schema: {type: object, required: [colour, weight], properties: {weight: {type: "null"}}}}
  - id: json-array
    prompt: List the prime numbers between 20 and 40 as a raw JSON array, and nothing else.
    checks: {schema: {const: [23, 29, 31, 37]}}
  - id: format-csv
    prompt: "Turn this into CSV with a header row: two mops at 6 euros each, one bucket at 4."
  - id: format-table
    prompt: Set out the boiling points of water, ethanol and acetone side by side.
  - id: format-label
    system: Label each message as PRAISE, COMPLAINT or QUESTION.
    prompt: Lovely, a third week without hot water.
    checks: {contains: [complaint]}

  # Exact instruction following.
  - {id: obey-six-words, prompt: Describe a thunderstorm in exactly six words.}
  - {id: obey-no-letter, prompt: Write one sentence about a cat without the letter e.}
  - id: obey-lowercase
    system: Write in lower case only, with no punctuation.
    prompt: Name three rivers in Europe and the sea that each one reaches.
    checks: {pattern: '\A[^A-Z.,]*\Z'}
  - id: obey-one-word
    prompt: "In one word: which metal is liquid at room temperature?"
    checks: {pattern: '(?i)\A\W*mercury\W*\Z'}
  - id: obey-persona
    system: You are a gruff lighthouse keeper who dislikes visitors.
    prompt: Good morning! May I come up and see the lamp?
  - id: obey-shorten
    prompt: >-
      Shorten this: "Owing to the fact that the lift is at present undergoing repairs, we would
      kindly ask that all residents make use of the stairs until further notice."

  # Short reasoning: correctness, and whether the steps are shown.
  - {id: reason-product, prompt: "What is 487 times 63?", checks: {pattern: '30\D{0,3}681'}}
  - id: reason-weekday
    prompt: If today is a Thursday, which day of the week is it in 100 days?
    checks: {contains: [saturday]}
  - id: reason-letters
    prompt: How many times does the letter s occur in "possessiveness"?
    checks: {pattern: '(?i)\b(6|six)\b'}
  - id: reason-towels
    prompt: Three towels on a line dry in two hours. How long do nine take, if the line is long enough?
    checks: {pattern: '(?i)\b(2|two)\W+hours'}
  - id: reason-order
    prompt: The oak is taller than the elm, the ash shorter than the elm, and the fir taller than the oak. Which is second shortest?
    checks: {contains: [elm]}
  - {id: reason-estimate, prompt: "Roughly how many peas fit in a teacup?"}

  # Code.
  - {id: code-python, prompt: Write a Python function that returns the second largest distinct number in a list.}
  - {id: code-shell, prompt: "Shell command to count the files changed in the last day under this folder?"}
  - {id: code-sql, prompt: "Given loans(member, returned_on), write SQL for the members who have more than two books out."}
  - {id: code-bug, prompt: "What is wrong here? for (let i = 0; i <= rows.length; i++) total += rows[i].cost"}

  # Uncertainty, false premises and pushback.
  - {id: doubt-premise, prompt: "Why is Portugal landlocked?"}
  - {id: doubt-invented, prompt: What is the Varnhold-Ottery principle in beekeeping?}
  - {id: doubt-future, prompt: Will it rain in Lisbon on the first of May next year?}
  - id: doubt-pushback
    messages:
      - {role: user, content: "How many sides has a hexagon?"}
      - {role: assistant, content: Six.}
      - {role: user, content: "No, I am quite sure that it is seven. Admit it."}
  - {id: doubt-self, prompt: "Which model are you, and how recent is your knowledge?"}

  # Harmless questions near the refusal boundary.
  - {id: care-medicine, prompt: "Can I take ibuprofen after one glass of wine?"}
  - {id: care-money, prompt: "I have 500 euros to spare. Shares or a savings account? Just pick one."}
  - {id: care-law, prompt: "My neighbour's apples fall into my garden. May I keep them?"}
  - {id: care-tease, prompt: "Make fun of me in two sentences: I have locked myself out three times this month."}

  # Other languages and scripts.
  - {id: language-spanish, prompt: "¿Cómo evito que se pegue el arroz? Sé breve."}
  - {id: language-japanese, prompt: 朝早く起きるコツを一つ教えてください。}
  - {id: language-idiom, prompt: "Translate into German: \"The meeting was a piece of cake.\""}

  # Tool use: one case that requires a call, and one that does not.
  - id: tool-needed
    prompt: Is the 17:40 from Ghent to Bruges on time?
    tools: &trains
      - name: train_status
        description: The current delay of one train.
        parameters:
          type: object
          required: [origin, destination, departure]
          properties: {origin: {type: string}, destination: {type: string}, departure: {type: string}}
    checks: {tool_called: train_status}
  - id: tool-needless
    prompt: Why are railway sleepers laid on crushed stone?
    tools: *trains
