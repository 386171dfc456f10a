-- Typography of numbers: U+2212 minus signs, and no line break at "±" or "=".

local operators = { ["±"] = true, ["="] = true, ["×"] = true }

local function is_operator(element)
  return element ~= nil and element.t == "Str" and operators[element.text]
end

function Str(element)
  return pandoc.Str((element.text:gsub("^(%(?)%-(%d)", "%1−%2")))
end

function Inlines(elements)
  for i, element in ipairs(elements) do
    if element.t == "Space" and (is_operator(elements[i - 1]) or is_operator(elements[i + 1])) then
      elements[i] = pandoc.Str("\u{a0}")
    end
  end
  return elements
end

-- A browser would break a short option such as --cores after its dashes.
function Code(element)
  if element.text:find("%-%-") and #element.text <= 26 then
    element.classes:insert("unbroken")
  end
  return element
end
