# LiteLLM -> hub. Merge this into the configuration of LiteLLM's proxy, and set:
#   HUB_LITELLM_URL=http://HUB:4318/v1/litellm
#   HUB_AUTHORIZATION="Bearer HUB_TOKEN"
litellm_settings:
  callbacks: [modeltap]

callback_settings:
  modeltap:
    callback_type: generic_api
    endpoint: os.environ/HUB_LITELLM_URL
    headers:
      Authorization: os.environ/HUB_AUTHORIZATION
    max_retries: 5
