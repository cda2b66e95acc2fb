"""The members, tools and parts of a request that are known to name nothing which is kept elsewhere.

Names of members are in lower case, with underscores, however a vendor spells them.
"""

import re


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The application's own values, which may hold anything.
_OWN = _names("""
    metadata request_metadata litellm_metadata client_metadata labels tags name title description
    schema json_schema input_schema output_schema response_schema response_json_schema
""")

# Of a request or a hosted tool, at any depth.
SETTINGS = _OWN | _names("""
    model model_id model_name models fallbacks deployment_name azure_deployment engine provider
    custom_llm_provider anthropic_version anthropic_beta betas api_version api_key authorization
    azure_endpoint api_base base_url endpoint_url headers extra_headers organization region_name
    base_model_id openai_api_version openai_api_base credentials_profile_name project location
    project_id region aws_region_name vertex_project vertex_location deployment system_fingerprint
    user user_id safety_identifier request_id trace_id litellm_trace_id litellm_session_id
    user_profile_id workspace_id billing_policy fallback_credit_token diagnostics storage_routing
    continuation_id comparison_response_id compaction
    prompt_cache_key cache_salt cache_control include service_tier inference_geo
    stop stop_sequences stop_token_ids eos_token_id pad_token_id bad_words logit_bias prediction
    response_format output_format format text text_format response_model tool_choice function_call
    function_calling_config functions grammar guided_json guided_regex guided_choice guided_grammar
    structured_outputs chat_template chat_template_kwargs context_management
    suffix input_text texts query documents message preamble chat_history images input_image
    voice speech_config safety_settings moderation guardrails guardrail_config model_armor_config
    web_search_options user_location allowed_domains blocked_domains search_domain_filter
    exclude_domains excluded_domains allowed_x_handles excluded_x_handles
    mcp_servers server_url server_label server_description allowed_tools allowed_callers
    require_approval mcp_server_name configs type ls_structured_output_format ls_model_name
    prompt_cache_retention user_security_context url_sources network_policy inputs
    excluded_predefined_functions audio_transcription_config auth_config
    schema_version additional_model_response_field_paths project_identifier tag_suffix
    amazon_bedrock_guardrail_config
    allowed_token_ids end_id pad_id id_slot rid guided_decoding_backend guided_whitespace_pattern
    regex ebnf samplers keep_alive trace include_domains safety_model
    litellm_call_id model_info model_group context_window_fallbacks content_policy_fallbacks
    allowed_openai_params additional_drop_params vertex_ai_project vertex_ai_location
    aws_profile_name aws_role_name aws_session_name
""")

# Of a message or a part.
PART_MEMBERS = _OWN | _names("""
    type role id status phase index call_id tool_call_id tool_use_id message_id approval_request_id
    arguments args input action actions operation function json code command outputs results error
    annotations citations logprobs context filename display_name format mime_type media_type
    signature thought_signature thought_signatures encrypted_content cache_control cache_point
    text thinking reasoning reasoning_content refusal transcript tool_name namespace caller
    toolset_name caller_id stop_reason tool_changes
    server_label server_name finish_reason provider_specific_fields provider_options
    provider_metadata response_metadata additional_kwargs extra_content
    executable_code code_execution_result pending_safety_checks acknowledged_safety_checks
    parsed parsed_output parsed_arguments artifact model user_id sender created_by timestamp uuid
    document_name search_result reasoning_details audio_transcription speech_metadata
""")
# A part with one of these brings its content along.
CONTENT = _names("""
    text content parts data bytes base64 file_data output outputs result results response summary
    encrypted_content thinking refusal transcript signature code arguments args input action
""")
# Parts that are whole as they stand.
PARTS = _names("""
    tool_use server_tool_use mcp_tool_use tool_call server_tool_call function_call custom_tool_call
    function custom tool_reference tool_removal redacted_thinking web_search_call mcp_list_tools
    mcp_approval_response web_search_tool_result web_fetch_tool_result code_execution_tool_result
    bash_code_execution_tool_result text_editor_code_execution_tool_result tool_search_tool_result
    server_tool_call_response advisor_tool_result search_result browser_state fallback
    mcp_tool_listing mcp_tool_reference mcp_toolset_reference
    computer_call apply_patch_call tool_search_call clock_call program
    current_time_reminder reasoning_deadline compaction_trigger
""")
# Parts whose content may be empty. Their other members are still looked at.
PLAIN_PARTS = _names("""
    text input_text output_text summary_text reasoning_text refusal thinking blob base64
    tool_result tool_call_response function_call_output custom_tool_call_output tool_addition
    tool_search_output additional_tools shell_call_output apply_patch_call_output
    configuration_update
""")

# Tools that the application runs, or that read only the open web and what the request gives them.
_TOOLS = _names("""
    namespace bash shell local_shell apply_patch text_editor computer computer_use memory advisor
    code_execution code_interpreter nova_code_interpreter image_generation tool_search
    tool_search_tool_bm25 tool_search_tool_regex mcp mcp_toolset mcp_servers cache_point
    web_search web_search_premium web_fetch x_search browser_search url_context google_search
    google_search_retrieval enterprise_web_search google_maps nova_grounding
    browser_toolset computer_toolset programmatic_tool_calling clock wait datetime
    parallel_ai_search exa_ai_search
""")
PLUGINS = _names("web file-parser response-healing context-compression auto-router moderation")
_VERSION = re.compile(r"(?:_preview)?(?:_\d{8}|_\d{4}_\d\d_\d\d)?$")


def is_known_tool(kind: str) -> bool:
    # Anthropic's memory tool is run by the application. Any other may be the provider's.
    return kind != "memory" and _VERSION.sub("", kind, count=1) in _TOOLS
